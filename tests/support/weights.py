"""Random weights in the layouts of the real ones, at the real size or a narrow one."""

import logging
import sys

import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

from rsc_dist.stream import prompts
from shards.corpora.icbhi import LOCATIONS

# The cfg of BEATs_iter3_plus_AS2M.pt, as far as it differs from SpeechBrain's defaults.
BEATS_RELEASED = {
    "deep_norm": True,
    "relative_position_embedding": True,
    "gru_rel_pos": True,
    "max_distance": 800,
    "encoder_layerdrop": 0.05,
    "dropout_input": 0.1,
}
NARROW = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
RECIPES = {
    "clap": ["audio-clap", "bts", "bts-card"],
    "ast": ["ce-ast", "pcmcl-ast", "patchmix-ast", "sgscl-ast", "best"],
    "beats": ["ce-beats", "pcmcl-beats", "pafa-beats"],
}


def write_all(folder, full):
    """Returns, for each recipe on the papers' backbones, the overrides that name these weights."""
    found = {write.__name__: str(write(folder / write.__name__, full)) for write in (clap, tinybert, ast, beats)}
    overrides = {name: {"audio.weights": found[backbone]} for backbone, names in RECIPES.items() for name in names}
    overrides["bts-card"]["direct.weights"] = found["tinybert"]
    return overrides


def clap(folder, full):
    """As on the hub, the weights are a pytorch_model.bin."""
    audio = {"patch_embeds_hidden_size": 8, "hidden_size": 64, "depths": [2, 1, 1, 1], "num_attention_heads": [1] * 4}
    narrow = {"text_config": NARROW | {"vocab_size": 600}, "audio_config": audio, "projection_dim": 16}
    model = _stirred(lambda: transformers.ClapModel(transformers.ClapConfig(**({} if full else narrow))))
    model.config.save_pretrained(folder)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")

    tokeniser = Tokenizer(models.BPE())
    tokeniser.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    special, alphabet = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"], pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=special, initial_alphabet=alphabet, show_progress=False)
    tokeniser.train_from_iterator(_sentences(), trainer)
    transformers.RobertaTokenizer(**_vocabulary(tokeniser, folder)).save_pretrained(folder)
    return folder


def tinybert(folder, full):
    """Like the real one, it has a masked-language head and no pooler."""
    real = {"hidden_size": 312, "num_hidden_layers": 4, "intermediate_size": 1200, "vocab_size": 28996}
    config = transformers.BertConfig(**(real if full else NARROW | {"vocab_size": 600}))
    _stirred(lambda: transformers.BertForMaskedLM(config)).save_pretrained(folder)
    words = pre_tokenizers.BertPreTokenizer().pre_tokenize_str(
        normalizers.Lowercase().normalize_str(" ".join(_sentences()))
    )
    letters = [prefix + letter for letter in "abcdefghijklmnopqrstuvwxyz0123456789" for prefix in ("", "##")]
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted({word for word, _ in words} | set(letters))]
    transformers.BertTokenizer(vocab={word: at for at, word in enumerate(vocabulary)}).save_pretrained(folder)
    return folder


def ast(folder, full):
    config = transformers.ASTConfig(num_labels=527, **({} if full else NARROW))
    _stirred(lambda: transformers.ASTForAudioClassification(config)).save_pretrained(folder)
    return folder


def beats(folder, full, **changes):
    """The authors' file, made by SpeechBrain. Its weight norm has the old names, as theirs does."""
    narrow = {"embed_dim": 24, "encoder_embed_dim": 32, "encoder_ffn_embed_dim": 48, "encoder_layers": 3}
    sizes = {} if full else narrow | {"encoder_attention_heads": 2, "conv_pos_groups": 4}
    module = speechbrain_beats()
    cfg = vars(module.BEATsConfig(BEATS_RELEASED | sizes | changes))
    default = module.BEATsConfig
    module.BEATsConfig = lambda _: default(cfg)
    try:
        state = _stirred(module.BEATs).state_dict()
    finally:
        module.BEATsConfig = default
    for new, old in (("original0", "weight_g"), ("original1", "weight_v")):
        state[f"encoder.pos_conv.0.{old}"] = state.pop(f"encoder.pos_conv.0.parametrizations.weight.{new}")
    folder.mkdir(parents=True, exist_ok=True)
    torch.save({"cfg": cfg, "model": state}, folder / "BEATs_iter3_plus_AS2M.pt")
    return folder / "BEATs_iter3_plus_AS2M.pt"


def speechbrain_beats():
    from speechbrain.lobes.models import beats
    from speechbrain.utils.importutils import LazyModule

    # Its stand-ins for optional packages raise at whoever looks through sys.modules, as hypothesis does.
    for name in [name for name, module in sys.modules.items() if issubclass(type(module), LazyModule)]:
        del sys.modules[name]
    logging.getLogger("speechbrain").setLevel(logging.WARNING)
    return beats


def clap_extractor():
    """With the settings of laion/clap-htsat-unfused."""
    return transformers.ClapFeatureExtractor(frequency_min=50, truncation="rand_trunc", padding="repeatpad")


def _stirred(make):
    """Noise on every parameter, so that none hides a mistake by starting as 0 or 1."""
    torch.manual_seed(0)
    model = make()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.02 * torch.randn_like(parameter)
    return model


def _sentences():
    """Devices are left out, so that their names take several tokens, as with the real vocabularies."""
    four = ["age", "sex", "location", "device"]
    for age, sex in (("adult", "male"), ("pediatric", "female")):
        for location in LOCATIONS.values():
            metadata = {"age": age, "sex": sex, "location": location, "device": None}
            yield from (prompts.prompt(metadata, four), prompts.direct_prompt(metadata, four))


def _vocabulary(tokeniser, folder):
    vocabulary, merges = models.BPE.read_file(*tokeniser.model.save(str(folder)))
    return {"vocab": vocabulary, "merges": merges}

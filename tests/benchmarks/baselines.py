"""What users run today, from stock parts: the published preparation and loop, and plain streaming."""

import copy
import io
import json
import os
import random
from functools import cache

import numpy as np
import soundfile
import torch
import torch.nn.functional as F
import torchaudio
import transformers
import webdataset
from torch import nn

from rsc_dist.stream import prompts
from rsc_dist.stream.metadata import age_group
from rsc_dist.tasks import ICBHI
from shards.cycles import LABELS
from tests.support import weights

FOUR = ["age", "sex", "location", "device"]
resampler = cache(torchaudio.transforms.Resample)
extractor = cache(weights.clap_extractor)
tokeniser = cache(transformers.AutoTokenizer.from_pretrained)


def tiled(waveform, length, fade=0):
    if len(waveform) >= length:
        return waveform[:length]
    waveform = waveform.repeat(length // len(waveform) + 1)[:length]
    return torchaudio.transforms.Fade(fade_out_len=fade)(waveform) if fade else waveform


def clap_features(waveform):
    clip = tiled(waveform, 8 * 48_000, fade=3000).numpy()
    return extractor()(clip, sampling_rate=48_000, return_tensors="pt")["input_features"][0]


def prepare(folder, target):
    features = []
    for wav in sorted(folder.glob("*.wav")):
        samples, rate = soundfile.read(wav, dtype="float32")
        waveform = resampler(rate, 48_000)(torch.from_numpy(samples))
        for start, end in np.loadtxt(wav.with_suffix(".txt"), ndmin=2)[:, :2]:
            features.append(clap_features(waveform[int(start * 48_000) : int(end * 48_000)]))
    torch.save(torch.stack(features), target)


def decoded(sample, rate):
    samples, own = soundfile.read(io.BytesIO(sample["flac"]), dtype="float32")
    return resampler(own, rate)(torch.from_numpy(samples)), json.loads(sample["json"])


def clap_example(sample, overrides):
    waveform, about = decoded(sample, 48_000)
    about["age"] = age_group(about["age"])
    direct = prompts.direct_prompt(about, FOUR, [name for name in FOUR if random.random() < 0.25])
    text = {"audio.weights": prompts.prompt(about, FOUR), "direct.weights": direct}
    tokens = [padded_tokens(overrides[key], prompt) for key, prompt in text.items()]
    return clap_features(waveform), *tokens[0], *tokens[1], LABELS.index(about["label"])


def padded_tokens(folder, prompt):
    tokens = tokeniser(folder)(prompt, padding="max_length", max_length=64, truncation=True, return_tensors="pt")
    return tokens["input_ids"][0] if isinstance(prompt, str) else tokens["input_ids"], tokens["attention_mask"].squeeze(
        0
    )


def with_pairs(samples):
    """Each cycle alone, and paired with one of the last hundred. Each is decoded only once."""
    recent = []
    for sample in samples:
        waveform, about = decoded(sample, 16_000)
        sounds = ICBHI.sound_matrix[LABELS.index(about["label"])]
        recent = [*recent[-99:], (waveform, sounds, about["patient"])]
        other, other_sounds, other_patient = random.choice(recent)
        pair = torch.cat([tiled(waveform, 80_000), tiled(other, 80_000)])
        yield filter_bank(tiled(waveform, 160_000)), sounds, -100
        yield filter_bank(pair), sounds | other_sounds, int(about["patient"] == other_patient)


def filter_bank(waveform):
    bank = torchaudio.compliance.kaldi.fbank(waveform[None] * 2**15, num_mel_bins=128, sample_frequency=16_000)
    return (bank - 15.41663) / (2 * 6.55582)


class Stream(torch.utils.data.IterableDataset):
    """Examples made one by one in the workers, from any library's stream of cycles."""

    def __init__(self, cycles, kind, overrides):
        self.cycles, self.kind, self.overrides = cycles, kind, overrides

    def __iter__(self):
        if self.kind == "clap":
            return (clap_example(sample, self.overrides) for sample in self.cycles)
        return with_pairs(self.cycles)


def webdataset_cycles(data):
    return webdataset.WebDataset([str(tar) for tar in data.glob("t*.tar")], shardshuffle=100).shuffle(200)


def litdata_cycles(data):
    """The same cycles, written once in LitData's own format."""
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    import litdata
    from litdata.streaming import Cache

    if not (folder := data.with_name("litdata")).exists():
        folder.mkdir()
        writer = Cache(str(folder), chunk_bytes="32MB")
        for number, sample in enumerate(webdataset_cycles(data)):
            writer[number] = {"flac": sample["flac"], "json": sample["json"]}
        writer.done()
        writer.merge()
    return litdata.StreamingDataset(str(folder), shuffle=True)


class Reverse(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.view_as(x))
    backward = staticmethod(lambda context, gradient: -gradient)


class BtsCard(nn.Module):
    def __init__(self, overrides, locations=7, devices=4):
        super().__init__()
        self.clap = transformers.ClapModel.from_pretrained(overrides["audio.weights"])
        self.bert = transformers.BertModel.from_pretrained(overrides["direct.weights"], add_pooling_layer=False)
        self.head = nn.Linear(2 * self.clap.config.projection_dim, 4)
        self.direct = nn.Sequential(
            nn.Linear(self.bert.config.hidden_size, 256), nn.ReLU(), nn.Dropout(0.1), nn.Linear(256, 4)
        )
        self.u = nn.LayerNorm(4)
        self.location, self.device = (
            nn.Sequential(nn.Linear(4, 96), nn.GELU(), nn.Dropout(0.1), nn.Linear(96, n)) for n in (locations, devices)
        )

    def logits(self, features, ids, mask, direct_ids, direct_mask):
        both = self.clap(input_ids=ids, attention_mask=mask, input_features=features)
        m = self.head(torch.cat([both.text_embeds, both.audio_embeds], dim=1))
        t = self.direct(self.bert(input_ids=direct_ids, attention_mask=direct_mask).last_hidden_state[:, 0])
        return m * t.sigmoid(), t

    def forward(self, *batch):
        *inputs, label, location, device = batch
        factual, t = self.logits(*inputs)
        counterfactual, z = t.sigmoid(), Reverse.apply(self.u(t))
        logs = factual.detach().log_softmax(dim=1), counterfactual.log_softmax(dim=1)
        loss = sum(F.cross_entropy(logits, label) for logits in (factual, counterfactual, t))
        loss = loss + F.kl_div(*logs, reduction="batchmean", log_target=True)
        return loss + 0.01 * F.cross_entropy(self.location(z), location) + 0.1 * F.cross_entropy(self.device(z), device)


class PcMcl(nn.Module):
    """BEATs takes waveforms, since SpeechBrain's makes its own features. AST takes features."""

    def __init__(self, overrides):
        super().__init__()
        source = overrides["audio.weights"]
        self.is_beats = source.endswith(".pt")
        if self.is_beats:
            self.encoder = weights.speechbrain_beats().BEATs(source, freeze=False)
        else:
            self.encoder = transformers.ASTModel.from_pretrained(source)
            embeddings = self.encoder.embeddings
            positions = embeddings.position_embeddings.data
            patches = positions[:, 2:].unflatten(1, (12, 101))[:, :, 1:100].flatten(1, 2)
            embeddings.position_embeddings = nn.Parameter(torch.cat([positions[:, :2], patches], dim=1))
        width = self.encoder.cfg.encoder_embed_dim if self.is_beats else self.encoder.config.hidden_size
        self.head, self.matching = nn.Linear(width, 3), nn.Linear(width, 2)

    def forward(self, audio, target, same_patient):
        if self.is_beats:
            features = self.encoder(audio, torch.ones(len(audio), device=audio.device))[0].mean(dim=1)
        else:
            features = self.encoder(audio).pooler_output
        main = F.binary_cross_entropy_with_logits(self.head(features), target.float())
        return main + 0.1 * F.cross_entropy(self.matching(features), same_patient)


def plain_batch(name, overrides, batch):
    """One of our batches as the published loop has it, with features made beforehand."""
    if name == "bts-card":
        features = extractor()(list(batch.audio.numpy()), sampling_rate=48_000, return_tensors="pt")["input_features"]
        text = padded_tokens(overrides["audio.weights"], batch.prompts["text"])
        direct = padded_tokens(overrides["direct.weights"], batch.prompts["direct"])
        attributes = [batch.metadata[key].target for key in ("location", "device")] if batch.metadata else []
        return features.float(), *text, *direct, batch.target, *attributes
    audio, known = batch.audio, batch.metadata["same_patient"]
    if name == "pcmcl-ast":
        extract = transformers.ASTFeatureExtractor(max_length=998)
        audio = extract(list(audio.numpy()), sampling_rate=16_000, return_tensors="pt")["input_values"]
    return audio, batch.target, known.target.where(known.weight > 0, -100)


def step(model, optimizer, batch, autocast):
    with autocast:
        loss = model(*batch)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def copy_state(model):
    return copy.deepcopy(model.state_dict())


def average_state(model, before):
    model.load_state_dict({name: (before[name] + now) / 2 for name, now in model.state_dict().items()})

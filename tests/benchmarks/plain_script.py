"""What a researcher would write for SPRSound with timm and torchaudio: a ResNet-18 on one cycle at a time.

It has the usual savings: spectrograms made once and kept in memory, bf16, channels last and fused AdamW. Its clip,
spectrogram, masks and schedule are those that did best for a cycle model in rsc-dist. It prints each epoch's AUROC.
"""

import argparse
import json
from pathlib import Path

import soundfile
import timm
import torch
import torch.nn.functional as F
from sklearn.metrics import roc_auc_score
from torchaudio import transforms

RATE, SAMPLES, BATCH, EPOCHS = 8000, 16_000, 32, 10
CLASSES = {"Normal": 0, "Fine Crackle": 1, "Coarse Crackle": 1, "Wheeze+Crackle": 3}
CLASSES |= dict.fromkeys(["Wheeze", "Rhonchi", "Stridor"], 2)


def load(corpus):
    mel = transforms.MelSpectrogram(RATE, n_fft=256, win_length=160, hop_length=80, f_min=50, n_mels=48)
    features, labels, patients = [], [], []
    for path in sorted(corpus.glob("**/train2022_wav/*")):
        waveform = torch.from_numpy(soundfile.read(path, dtype="float32")[0])
        annotation = json.loads((path.parents[1] / "train2022_json" / f"{path.stem}.json").read_text())
        for event in annotation["event_annotation"]:
            cycle = waveform[int(event["start"]) * RATE // 1000 : int(event["end"]) * RATE // 1000]
            features.append((mel(cycle.repeat(SAMPLES // len(cycle) + 1)[:SAMPLES]) + 1e-10).log())
            labels.append(CLASSES[event["type"]])
            patients.append(path.name.partition("_")[0])
    features = torch.stack(features)[:, None]
    return (features - features.mean()) / features.std(), torch.tensor(labels), patients


def main(corpus, validation, seed, max_steps):
    torch.manual_seed(seed)
    features, labels, patients = load(corpus)
    held_out = torch.tensor([patient in validation for patient in patients])
    train, device = torch.nonzero(~held_out)[:, 0], "cuda" if torch.cuda.is_available() else "cpu"
    half = torch.autocast(device, torch.bfloat16, enabled=device == "cuda" or torch.cpu._is_avx512_bf16_supported())
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, in_chans=1, num_classes=4)
    model.to(device, memory_format=torch.channels_last)
    masks = torch.nn.Sequential(transforms.FrequencyMasking(10, True), transforms.TimeMasking(40, True))
    optimizer, steps = torch.optim.AdamW(model.parameters(), fused=True), len(train) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, EPOCHS * steps, pct_start=0.03)

    for epoch in range(1 if max_steps else EPOCHS):
        model.train()
        for rows in train[torch.randperm(len(train))].split(BATCH)[: max_steps or steps]:
            with half:
                loss = F.cross_entropy(model(masks(features[rows].to(device))), labels[rows].to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        model.eval()
        with torch.no_grad(), half:
            logits = torch.cat([model(part.to(device)).float().cpu() for part in features[held_out].split(BATCH)])
        auroc = roc_auc_score(labels[held_out] > 0, -logits.log_softmax(dim=1)[:, 0])
        print(json.dumps({"epoch": epoch + 1, "auroc": auroc}), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--validation", nargs="+", required=True, help="the patients to hold out")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-steps", type=int)
    main(**vars(parser.parse_args()))

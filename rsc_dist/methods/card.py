"""BTS-CARD: counterfactual and adversarial debiasing. Equation numbers are the paper's."""

import torch
from torch import Tensor, nn

from rsc_dist.methods.labels import Encoding, LinearMethod
from rsc_dist.methods.objective import Step, partial_cross_entropy, reverse_gradient
from rsc_dist.methods.pcmcl import MultiLabel
from rsc_dist.settings.methods import CardConfig

ALPHAS = [tenths / 10 for tenths in range(11)]


def fuse(m: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
    """RUBi: the factual Y(t, m), and the counterfactual Y(t, m*) with m* = 1. All are (batch, outputs)."""
    gate = t.sigmoid()
    return m * gate, gate


class Card(LinearMethod):
    def __init__(
        self, config: CardConfig, encoding: Encoding, width: int, direct_width: int, values: dict[str, list[str]]
    ) -> None:
        """`values` has the classes of each attribute that the adversary predicts."""
        super().__init__(encoding, width)
        self.config, self.columns, outputs = config, list(values), encoding.outputs
        self.direct_head = _two_layers(direct_width, 256, nn.ReLU(), config.dropout, outputs)
        self.u = nn.LayerNorm(outputs) if values else nn.Identity()
        self.discriminators = nn.ModuleDict(
            {name: _two_layers(outputs, 96, nn.GELU(), config.dropout, len(of)) for name, of in values.items()}
        )
        if isinstance(encoding, MultiLabel):
            self.head_lr_scale = config.multi_label_head_lr_scale

    def direct_logits(self, step: Step) -> Tensor:
        """Y(t): (batch, outputs), from the metadata alone."""
        return self.direct_head(step.model.encoders["direct"](step.batch.tokens["direct"])).float()

    def forward(self, step: Step) -> dict[str, Tensor]:
        """The weighted terms of Eq. 9."""
        t, offset = self.direct_logits(step), step.offset(self.encoding)
        factual, counterfactual = fuse(step.logits, t)

        def loss(logits: Tensor) -> Tensor:
            return self.encoding.loss(logits + offset, step.target)

        terms = {
            "factual": loss(factual),  # Eq. 7
            "counterfactual": self.config.counterfactual * loss(counterfactual),  # Eq. 7
            "kl": self.config.kl * self._kl(counterfactual, factual.detach()),  # Eq. 8
            "direct": loss(t),  # Eq. 6
        }
        z, weights = reverse_gradient(self.u(t)), self.config.adversary.weights
        for name, discriminator in self.discriminators.items():  # Eq. 6
            terms[name] = weights[name] * partial_cross_entropy(discriminator(z), step.metadata(name))
        return terms

    def predict(self, step: Step) -> dict[str, Tensor]:
        """Eq. 10, at the recipe's alpha. If the counterfactual was trained, also at each alpha of Figure 3."""
        factual, counterfactual = fuse(step.logits, self.direct_logits(step))
        alphas = {"probabilities": self.config.alpha}
        if self.config.counterfactual or self.config.kl:
            alphas |= {f"alphas/{alpha:.1f}": alpha for alpha in ALPHAS}
        return {name: self.encoding.probabilities(factual - alpha * counterfactual) for name, alpha in alphas.items()}

    def _kl(self, p_logits: Tensor, q_logits: Tensor) -> Tensor:
        """KL(p || q), averaged over the batch."""
        p, q = self.encoding.log_distribution(p_logits), self.encoding.log_distribution(q_logits)
        return torch.sum(p.exp() * (p - q), dim=-1).mean()


def _two_layers(before: int, hidden: int, activation: nn.Module, dropout: float, after: int) -> nn.Module:
    return nn.Sequential(nn.Linear(before, hidden), activation, nn.Dropout(dropout), nn.Linear(hidden, after))

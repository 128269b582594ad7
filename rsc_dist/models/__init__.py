"""Front ends and backbones."""

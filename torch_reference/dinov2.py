"""DINOv2 ViT-S/14 in plain PyTorch, which unlike transformers takes no time to import."""

import torch
from torch.nn import functional


def extract_dinov2_features(tensors: dict[str, torch.Tensor], images: torch.Tensor) -> torch.Tensor:
    """Return the class token and the mean patch token of normalized `images`."""

    def get_parameters(name: str) -> tuple[torch.Tensor, torch.Tensor]:
        return tensors[f"{name}.weight"], tensors[f"{name}.bias"]

    def normalize(name: str, x: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(x, x.shape[-1:], *get_parameters(name), eps=1e-6)

    def project(name: str, x: torch.Tensor) -> torch.Tensor:
        return functional.linear(x, *get_parameters(name))

    x = functional.conv2d(images, *get_parameters("embeddings.patch_embeddings.projection"), 14)
    positions = tensors["embeddings.position_embeddings"]
    grid = positions[:, 1:].mT.unflatten(2, (37, 37))
    x = (x + functional.interpolate(grid, x.shape[2:], mode="bicubic")).flatten(2).mT
    class_token = tensors["embeddings.cls_token"] + positions[:, :1]
    x = torch.cat([class_token.expand(len(x), -1, -1), x], 1)
    for index in range(12):
        layer = f"encoder.layer.{index}"
        y = normalize(f"{layer}.norm1", x)
        heads = (
            project(f"{layer}.attention.attention.{name}", y).unflatten(2, (-1, 64)).transpose(1, 2)
            for name in ("query", "key", "value")
        )
        y = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        y = project(f"{layer}.attention.output.dense", y)
        x = x + tensors[f"{layer}.layer_scale1.lambda1"] * y
        y = functional.gelu(project(f"{layer}.mlp.fc1", normalize(f"{layer}.norm2", x)))
        x = x + tensors[f"{layer}.layer_scale2.lambda1"] * project(f"{layer}.mlp.fc2", y)
    x = normalize("layernorm", x)
    return torch.cat([x[:, 0], x[:, 1:].mean(1)], 1)

"""The ResNet-18 and ResNet-50 backbones in plain PyTorch, with torchvision's state dict keys."""

import torch
from torch import nn


class ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        stride = out_channels // in_channels
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(out_channels)
        self.bn2 = nn.BatchNorm2d(out_channels)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(in_channels, out_channels, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(out_channels))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return (residual + self.downsample(x)).relu_()


def _create_stem(width: int) -> nn.Sequential:
    stem = nn.Sequential()
    stem.conv1 = nn.Conv2d(3, width, 7, stride=2, padding=3, bias=False)
    stem.bn1 = nn.BatchNorm2d(width)
    stem.relu = nn.ReLU(inplace=True)
    stem.pool = nn.MaxPool2d(3, stride=2, padding=1)
    return stem


def create_resnet18_backbone() -> nn.Sequential:
    """Create ResNet-18 without its global pooling and classification head."""
    backbone = _create_stem(64)
    stage_channels = [(64, 64), (64, 128), (128, 256), (256, 512)]
    for stage_number, (in_channels, out_channels) in enumerate(stage_channels, 1):
        stage = nn.Sequential(
            ResidualBlock(in_channels, out_channels), ResidualBlock(out_channels, out_channels)
        )
        backbone.add_module(f"layer{stage_number}", stage)
    return backbone


class BottleneckBlock(nn.Module):
    def __init__(self, in_channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(in_channels, width, 1, bias=False)
        self.conv2 = nn.Conv2d(width, width, 3, stride, padding=1, bias=False)
        self.conv3 = nn.Conv2d(width, 4 * width, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.bn2 = nn.BatchNorm2d(width)
        self.bn3 = nn.BatchNorm2d(4 * width)
        self.downsample = nn.Sequential()
        if in_channels != 4 * width:
            self.downsample.append(nn.Conv2d(in_channels, 4 * width, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(4 * width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).relu_()
        return (self.bn3(self.conv3(y)) + self.downsample(x)).relu_()


def create_resnet50_backbone(width: int = 64) -> nn.Sequential:
    """Create ResNet-50 without its global pooling and classification head."""
    backbone = _create_stem(width)
    channels = width
    for index, depth in enumerate((3, 4, 6, 3)):
        stage_width = width << index
        blocks = [BottleneckBlock(channels, stage_width, stride=2 if index else 1)]
        channels = 4 * stage_width
        blocks += [BottleneckBlock(channels, stage_width, stride=1) for _ in range(depth - 1)]
        backbone.add_module(f"layer{index + 1}", nn.Sequential(*blocks))
    return backbone

"""Image networks whose code is in no package that works beside our PyTorch. Parameters have timm's names."""

import torch
from torch import nn
from torch.nn import functional


def _conv(before: int, after: int, size: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(before, after, size, stride, size // 2, groups=groups, bias=False)


class _Basic(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.conv1, self.bn1 = _conv(before, after, 3, stride), nn.BatchNorm2d(after)
        self.conv2, self.bn2 = _conv(after, after, 3), nn.BatchNorm2d(after)
        self.downsample = nn.Sequential(*[_conv(before, after, 1, stride), nn.BatchNorm2d(after)] * (stride > 1))

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv(3, 64, 7, 2), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(_Basic(max(64, width // 2), width), _Basic(width, width)) for width in (64, 128, 256, 512)
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x):
        x = functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(functional.adaptive_avg_pool2d(x, 1).flatten(1))


class _Separable(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.conv_dw, self.bn1 = _conv(before, before, 3, groups=before), nn.BatchNorm2d(before)
        self.conv_pw, self.bn2 = _conv(before, after, 1), nn.BatchNorm2d(after)

    def forward(self, x):
        return self.bn2(self.conv_pw(functional.relu6(self.bn1(self.conv_dw(x)))))


class _Inverted(nn.Module):
    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        wide, self.has_skip = 6 * before, before == after
        self.conv_pw, self.bn1 = _conv(before, wide, 1), nn.BatchNorm2d(wide)
        self.conv_dw, self.bn2 = _conv(wide, wide, 3, stride, wide), nn.BatchNorm2d(wide)
        self.conv_pwl, self.bn3 = _conv(wide, after, 1), nn.BatchNorm2d(after)

    def forward(self, x):
        y = functional.relu6(self.bn2(self.conv_dw(functional.relu6(self.bn1(self.conv_pw(x))))))
        y = self.bn3(self.conv_pwl(y))
        return y + x if self.has_skip else y


class MobileNetV2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv_stem, self.bn1 = _conv(3, 32, 3, 2), nn.BatchNorm2d(32)
        self.blocks, before = nn.Sequential(nn.Sequential(_Separable(32, 16))), 16
        for width, depth, stride in (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1):
            rest = [_Inverted(width, width, 1) for _ in range(depth - 1)]
            self.blocks.append(nn.Sequential(_Inverted(before, width, stride), *rest))
            before = width
        self.conv_head, self.bn2 = _conv(320, 1280, 1), nn.BatchNorm2d(1280)
        self.classifier = nn.Linear(1280, 1000)

    def forward(self, x):
        x = self.blocks(functional.relu6(self.bn1(self.conv_stem(x))))
        x = functional.relu6(self.bn2(self.conv_head(x)))
        return self.classifier(functional.adaptive_avg_pool2d(x, 1).flatten(1))


def _convolutions(before: int, after: int, depth: int) -> nn.Sequential:
    layers = []
    for n in range(depth):
        layers += [nn.Conv2d(after if n else before, after, 3, padding=1), nn.ReLU()]
        nn.init.kaiming_normal_(layers[-2].weight)  # PyTorch's default would let the signal die out
    return nn.Sequential(*layers)


class VGG16(nn.Sequential):
    def __init__(self) -> None:
        stages = (3, 64, 2), (64, 128, 2), (128, 256, 3), (256, 512, 3), (512, 512, 3)
        features = [layer for stage in stages for layer in (_convolutions(*stage), nn.MaxPool2d(2))]
        hidden = [nn.Linear(512 * 7 * 7, 4096), nn.ReLU(), nn.Linear(4096, 4096), nn.ReLU()]
        super().__init__(*features, nn.Flatten(), *hidden, nn.Linear(4096, 1000))


class UNet(nn.Module):
    """With padded convolutions, and 32 to 512 channels."""

    def __init__(self) -> None:
        super().__init__()
        widths = [32, 64, 128, 256]
        self.down = nn.ModuleList(_convolutions(*pair, 2) for pair in zip([3, *widths], [*widths, 512], strict=True))
        self.spread = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in reversed(widths))
        self.up = nn.ModuleList(_convolutions(2 * width, width, 2) for width in reversed(widths))
        self.head = nn.Conv2d(32, 2, 1)

    def forward(self, x):
        skips = [self.down[0](x)]
        for stage in self.down[1:]:
            skips.append(stage(functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for spread, stage in zip(self.spread, self.up, strict=True):
            x = stage(torch.cat([spread(x), skips.pop()], 1))
        return self.head(x)

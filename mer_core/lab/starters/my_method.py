"""A method of your own. Try it with: mer evaluate DATA --method my_method.py:network --set width=16"""

from torch import nn

from mer_core import Custom, Flow


def small_network(classes: int, width: int = 8) -> nn.Module:
    layers = [nn.Conv2d(3, width, 5, stride=2), nn.ReLU(), nn.AvgPool2d(2), nn.Flatten()]
    return nn.Sequential(*layers, nn.LazyLinear(classes))


network = Custom(model=small_network, sees=Flow(), epochs=20)

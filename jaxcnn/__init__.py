"""Train convolutional networks and stylize images with JAX.

Each name is imported on first use, so `import jaxcnn` is fast and initializes no device.
"""

import lazy_loader

__version__ = "0.7.0"  # The build reads the package's version from this line.

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

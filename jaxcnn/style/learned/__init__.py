"""The learned optimizer: a network that turns the gradients of VGG into pixel updates."""

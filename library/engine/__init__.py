"""From a diagram to numbers: flattening, the equations, and the two engines that run them."""

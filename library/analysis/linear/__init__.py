"""From a diagram to its linear model: operating points, Jacobians and sampling."""

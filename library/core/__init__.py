"""Components, ports, parameters and clocks."""

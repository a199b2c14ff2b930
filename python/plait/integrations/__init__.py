"""Plait inside other programs, with a module for each. `import plait` imports none of them."""

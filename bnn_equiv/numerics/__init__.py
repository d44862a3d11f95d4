"""Quadrature, linear algebra, random numbers and other tools that know of no model."""

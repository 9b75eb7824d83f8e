"""The exact posterior of several treatments, whose lifts are related through the control.

The lifts are multivariate Normal or Student-t with correlation 0.5. In terms of the arms' levels
(rates or means), with p the control's and s² = nu / χ²(nu):

    spread = p * s * sigma / √2
    centre ~ Normal(p * (1 + mu), spread)
    each treatment's level ~ Normal(centre, spread)

For rates, both Normals are truncated to lie between 0 and 1. Given the centre and the spread, all
the arms are independent, the control included. So the posterior is a mixture, over a grid in
those two, of products of one-dimensional distributions, however many arms there are.
"""

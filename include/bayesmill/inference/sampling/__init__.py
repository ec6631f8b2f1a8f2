"""Monte Carlo methods: forward, backward, importance and Metropolis sampling."""

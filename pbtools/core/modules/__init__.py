"""Any `torch.nn.Module` as a stochastic network."""

from jax import nn

softmax, log_softmax = nn.softmax, nn.log_softmax

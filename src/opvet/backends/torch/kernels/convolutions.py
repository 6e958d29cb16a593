from torch.nn import functional

conv1d, conv2d, conv3d = functional.conv1d, functional.conv2d, functional.conv3d
conv_transpose1d, conv_transpose2d = functional.conv_transpose1d, functional.conv_transpose2d

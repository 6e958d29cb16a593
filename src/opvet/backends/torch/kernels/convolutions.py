from torch.nn import functional

conv1d, conv2d, conv3d = functional.conv1d, functional.conv2d, functional.conv3d
conv_transpose1d, conv_transpose2d = functional.conv_transpose1d, functional.conv_transpose2d
conv_transpose3d = functional.conv_transpose3d
depthwise_conv2d, depthwise_conv_transpose2d = conv2d, conv_transpose2d

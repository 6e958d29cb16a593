from paddle import fft as transforms

fft, ifft = transforms.fft, transforms.ifft
rfft, irfft, rfftn = transforms.rfft, transforms.irfft, transforms.rfftn

"""One operation's several names: a legacy operator's, a kernel's and the catalogue's."""

from collections.abc import Mapping

GRAD = "_grad"


def _pairs(text: str) -> dict[str, str]:
    """Read `left=right` words. A word alone stands for both."""
    return {word.partition("=")[0]: word.rpartition("=")[2] for word in text.split()}


LEGACY = _pairs(
    """
    elementwise_add=add elementwise_sub=subtract elementwise_mul=multiply elementwise_div=divide
    elementwise_max=maximum elementwise_min=minimum elementwise_mod=remainder
    elementwise_floordiv=floor_divide elementwise_fmax=fmax elementwise_fmin=fmin
    elementwise_heaviside=heaviside

    reduce_all=all reduce_any=any reduce_amax=amax reduce_amin=amin reduce_max=max reduce_min=min
    reduce_mean=mean reduce_prod=prod reduce_sum=sum arg_max=argmax arg_min=argmin

    flatten_contiguous_range=flatten flatten2=flatten reshape2=reshape squeeze2=squeeze
    transpose2=transpose unsqueeze2=unsqueeze crop_tensor=crop where_index=nonzero size=numel

    bicubic_interp_v2=bicubic_interp bilinear_interp_v2=bilinear_interp
    linear_interp_v2=linear_interp nearest_interp_v2=nearest_interp
    trilinear_interp_v2=trilinear_interp diag_v2=diag expand_v2=expand expand_as_v2=expand_as
    fetch_v2=fetch generate_proposals_v2=generate_proposals isfinite_v2=isfinite isinf_v2=isinf
    isnan_v2=isnan lookup_table_v2=embedding matmul_v2=matmul one_hot_v2=one_hot top_k_v2=topk
    top_k=topk_v1 deformable_conv_v1=deformable_conv mul=matmul_with_flatten

    range=arange fill_any=fill fill_constant=full fill_any_like=full_like gaussian_random=gaussian
    fill_constant_batch_size_like=full_batch_size_like uniform_random=uniform
    uniform_random_inplace=uniform_inplace

    brelu=hardtanh hard_sigmoid=hardsigmoid hard_swish=hardswish
    softmax_with_cross_entropy=cross_entropy_with_softmax hierarchical_sigmoid=hsigmoid_loss
    yolov3_loss=yolo_loss grid_sampler=grid_sample bilinear_tensor_product=bilinear
    slogdeterminant=slogdet tensor_array_to_tensor=array_to_tensor save_combine=save_combine_tensor
    graph_send_recv=send_u_recv graph_send_ue_recv=send_ue_recv graph_send_uv=send_uv
    c_sync_calc_stream=sync_calc_stream c_sync_comm_stream=sync_comm_stream

    sum=add_n mean=mean_all matmul=legacy_matmul expand=legacy_expand reshape=legacy_reshape
    crop=legacy_crop bilinear_interp=legacy_bilinear_interp nearest_interp=legacy_nearest_interp
    generate_proposals=legacy_generate_proposals
    """
)
"""Paddle's old operators and their kernels. The last group's names are other kernels' too."""

SECOND = {"range": "arange_tensor"}
"""A further kernel of an old operator."""

VARIANTS = ("_raw", "_with_xshape", "_infer", "_sr", "_raw_sr")
"""Endings of kernels that serve the same operator as the kernel without the ending."""

_PADDLE = _pairs(
    """
    abs acos acosh add add_n all any arange argmax argmin argsort asin asinh atan atan2 atanh
    batch_norm bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor cast ceil
    celu clip concat conj conv2d conv3d copysign cos cosh cummax cummin cumprod cumsum diagonal
    digamma divide dropout einsum elu embedding equal erf erfinv exp expm1 eye flatten flip floor
    floor_divide fmax fmin full gelu greater_equal group_norm hardsigmoid hardswish hardtanh
    heaviside huber_loss i0 i0e i1 i1e imag instance_norm isfinite isinf isnan layer_norm leaky_relu
    less_equal lgamma log log10 log1p log2 log_softmax logcumsumexp logical_and logical_not
    logical_or logical_xor logit logsumexp matmul maximum mean minimum mish multiply nextafter
    nll_loss nonzero not_equal pad prelu prod real reciprocal relu relu6 remainder reshape rms_norm
    roll round rsqrt searchsorted selu sigmoid sign silu sin sinh softmax softplus softshrink
    softsign sqrt square squeeze stack subtract sum take_along_axis tan tanh tile topk tril triu
    trunc unstack where

    adaptive_avg_pool2d=pool2d adaptive_max_pool2d=max_pool2d_with_index avg_pool1d=pool2d
    avg_pool2d=pool2d avg_pool3d=pool3d max_pool1d=pool2d max_pool2d=pool2d max_pool3d=pool3d
    batch_norm_inference=batch_norm binary_cross_entropy=bce_loss bitwise_invert=bitwise_not
    binary_cross_entropy_with_logits=sigmoid_cross_entropy_with_logits broadcast_to=expand
    broadcast_arrays=broadcast_tensors conv1d=conv2d conv_transpose1d=conv2d_transpose
    conv_transpose2d=conv2d_transpose cross_entropy=cross_entropy_with_softmax expand_dims=unsqueeze
    gather=take_along_axis gelu_tanh=gelu greater=greater_than less=less_than kl_div=kldiv_loss
    interpolate_bicubic=bicubic_interp interpolate_bilinear=bilinear_interp
    interpolate_nearest=nearest_interp log_sigmoid=logsigmoid matrix_transpose=transpose
    moveaxis=transpose permute_dims=transpose max=amax min=amin negative=scale pow=elementwise_pow
    repeat=repeat_interleave scatter=put_along_axis scatter_add=put_along_axis sort=argsort
    take=index_select vector_norm=p_norm zeros=full

    accuracy adadelta adagrad adam adamax adamw addmm bmm channel_shuffle cholesky_solve
    clip_by_norm cross depthwise_conv2d diag dot expand_as fill fill_diagonal full_like gather_nd
    grid_sample increment index_add index_put index_sample isclose label_smooth lerp linspace
    log_loss masked_fill masked_select mean_all merged_adam merged_momentum meshgrid momentum numel
    one_hot pad3d pixel_shuffle pixel_unshuffle rmsprop scale scatter_nd_add sequence_mask sgd slice
    slogdet solve split squared_norm=squared_l2_norm strided_slice swiglu swish temporal_shift
    roi_align thresholded_relu trace unbind unfold cholesky eigh lu qr svd

    arange_from_tensors=arange_tensor asarray=assign_value chunk=split_with_num copy=assign
    conv_transpose3d=conv3d_transpose depthwise_conv_transpose2d=depthwise_conv2d_transpose
    det=determinant diagonal_scatter=fill_diagonal_tensor fft=fft_c2c ifft=fft_c2c irfft=fft_c2r
    rfft=fft_r2c rfftn=fft_r2c flat_matmul=matmul_with_flatten full_batch=full_batch_size_like
    full_from_tensor=full_with_tensor hardshrink=hard_shrink index_select=gather inv=inverse
    interpolate_linear=linear_interp interpolate_trilinear=trilinear_interp l2_normalize=norm
    pow_scalar=pow reduce_max=max reduce_min=min scatter_rows=scatter slice_fill=set_value
    slice_scatter=set_value_with_tensor solve_triangular=triangular_solve
    unscale=check_finite_and_unscale
    """
)
_ONNX = _pairs(
    """
    abs=Abs acos=Acos acosh=Acosh add=Add add_n=Sum asin=Asin asinh=Asinh atan=Atan atanh=Atanh
    ceil=Ceil clip=Clip cos=Cos cosh=Cosh divide=Div erf=Erf exp=Exp floor=Floor fmod=Mod log=Log
    maximum=Max minimum=Min multiply=Mul negative=Neg positive=Identity pow=Pow
    reciprocal=Reciprocal remainder=Mod round=Round sign=Sign sin=Sin sinh=Sinh sqrt=Sqrt
    subtract=Sub tan=Tan tanh=Tanh cast=Cast

    equal=Equal less=Less greater=Greater less_equal=LessOrEqual greater_equal=GreaterOrEqual
    isnan=IsNaN isinf=IsInf where=Where logical_and=And logical_or=Or logical_xor=Xor
    logical_not=Not bitwise_and=BitwiseAnd bitwise_or=BitwiseOr bitwise_xor=BitwiseXor
    bitwise_invert=BitwiseNot bitwise_left_shift=BitShift bitwise_right_shift=BitShift

    sigmoid=Sigmoid softplus=Softplus softsign=Softsign gelu=Gelu gelu_tanh=Gelu mish=Mish relu=Relu
    relu6=Clip hardtanh=Clip hardsigmoid=HardSigmoid hardswish=HardSwish softshrink=Shrink
    silu=Swish leaky_relu=LeakyRelu elu=Elu celu=Celu selu=Selu prelu=PRelu dropout=Dropout
    softmax=Softmax log_softmax=LogSoftmax

    conv1d=Conv conv2d=Conv conv3d=Conv conv_transpose1d=ConvTranspose
    conv_transpose2d=ConvTranspose max_pool1d=MaxPool max_pool2d=MaxPool max_pool3d=MaxPool
    avg_pool1d=AveragePool avg_pool2d=AveragePool avg_pool3d=AveragePool
    adaptive_avg_pool2d=GlobalAveragePool adaptive_max_pool2d=GlobalMaxPool
    interpolate_nearest=Resize interpolate_bilinear=Resize interpolate_bicubic=Resize

    matmul=MatMul einsum=Einsum linear=Gemm rms_norm=RMSNormalization layer_norm=LayerNormalization
    group_norm=GroupNormalization instance_norm=InstanceNormalization batch_norm=BatchNormalization
    batch_norm_inference=BatchNormalization nll_loss=NegativeLogLikelihoodLoss
    cross_entropy=SoftmaxCrossEntropyLoss attention=Attention masked_attention=Attention
    biased_attention=Attention rotary_embedding=RotaryEmbedding

    full=ConstantOfShape zeros=ConstantOfShape arange=Range eye=EyeLike reshape=Reshape
    expand_dims=Unsqueeze squeeze=Squeeze broadcast_to=Expand permute_dims=Transpose
    matrix_transpose=Transpose moveaxis=Transpose concat=Concat flip=Slice tile=Tile pad=Pad
    tril=Trilu triu=Trilu take=Gather embedding=Gather gather=GatherElements
    take_along_axis=GatherElements scatter=ScatterElements scatter_add=ScatterElements

    sum=ReduceSum prod=ReduceProd mean=ReduceMean max=ReduceMax min=ReduceMin cumsum=CumSum
    cumprod=CumProd logsumexp=ReduceLogSumExp argmax=ArgMax argmin=ArgMin topk=TopK sort=TopK
    argsort=TopK nonzero=NonZero

    slice=Slice strided_slice=Slice split=Split chunk=Split gather_nd=GatherND index_put=ScatterND
    scatter_nd_add=ScatterND one_hot=OneHot numel=Size bmm=MatMul
    addmm=Gemm det=Det grid_sample=GridSample pixel_shuffle=DepthToSpace hardshrink=Shrink
    thresholded_relu=ThresholdedRelu depthwise_conv2d=Conv depthwise_conv_transpose2d=ConvTranspose
    conv_transpose3d=ConvTranspose interpolate_linear=Resize interpolate_trilinear=Resize
    roi_align=RoiAlign
    """
)

KERNELS: Mapping[str, Mapping[str, str]] = {"paddle": _PADDLE, "onnx": _ONNX}
"""For each operator of the catalogue that is one kernel in a framework, that kernel."""


def kernel_of_legacy(name: str, legacy: Mapping[str, str] = LEGACY) -> str | None:
    if name in legacy:
        return legacy[name]
    for old, new in (("_grad_grad", "_double_grad"), ("_triple_grad",) * 2, (GRAD, GRAD)):
        if name.endswith(old) and (stem := name.removesuffix(old)) in legacy:
            return legacy[stem] + new
    return None


def base_of(kernel: str) -> str:
    """The kernel of which this one is a variant, or itself."""
    ending = max((each for each in VARIANTS if kernel.endswith(each)), key=len, default="")
    return kernel.removesuffix(ending)


def operators_of(kernel: str, framework: str) -> tuple[str, ...]:
    """The operators whose checks run this kernel."""
    return tuple(name for name, each in KERNELS[framework].items() if each == kernel)

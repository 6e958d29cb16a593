XPUOpMap map{
    {"abs", XPUKernelSet({phi::DataType::FLOAT32, phi::DataType::INT32})},
    {"exp", XPUKernelSet({phi::DataType::FLOAT32})},
};

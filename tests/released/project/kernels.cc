PD_REGISTER_KERNEL(abs, XPU, ALL_LAYOUT, Abs, float) {}
PD_REGISTER_KERNEL(exp, XPU, ALL_LAYOUT, Exp, float, double) {}

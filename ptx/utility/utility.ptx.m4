// The kernels that are no products. Each lets a dependent launch start once it may itself go on.
m4_include(`ptx/frame/frame.m4')
m4_include(`ptx/utility/convert.m4')
m4_include(`ptx/utility/logit.m4')
m4_include(`ptx/utility/logits.m4')
m4_include(`ptx/utility/choose.m4')
m4_include(`ptx/utility/route.m4')
m4_include(`ptx/utility/sum.m4')

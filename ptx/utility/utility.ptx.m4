// The kernels that are no products. Each lets a dependent launch start at once.
m4_include(`ptx/common/layout.m4')
m4_include(`ptx/common/quantize.m4')
m4_define(`RELEASE_DEPENDENTS', `IF(SM >= 90, `griddepcontrol.launch_dependents;')')
m4_include(`ptx/utility/convert.m4')
m4_include(`ptx/utility/route.m4')
m4_include(`ptx/utility/sum.m4')

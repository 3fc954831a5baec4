// Block-scaled products on the tcgen05 tensor cores of sm_100, sm_103 and sm_110. product.m4 is the place to start.
m4_include(`ptx/frame/frame.m4')
m4_include(`ptx/persistent/fragments.m4')
m4_include(`ptx/sm_100/fragments.m4')

.extern .shared .align 1024 .b8 shared_memory[];

m4_define(`PRODUCT_KERNEL', `m4_define(`NAME', sm100_$1)DEF(`PRODUCTS', $2)DEF(`WIDTH', $3)DEF(`TEAM', $4)
m4_include(`ptx/persistent/stage.m4')
m4_include(`ptx/sm_100/geometry.m4')
m4_include(`ptx/sm_100/product.m4')')
SM100_SHAPES(`PRODUCT_KERNEL')

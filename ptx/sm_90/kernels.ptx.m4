// The Hopper family. prepare.m4 describes a call's first kernel, and product.m4 its last.
m4_include(`ptx/frame/frame.m4')
DEF(`PLANE_STEPS', 1)
DEF(`TABLE_BYTES', 0)
m4_include(`ptx/sm_90/sources.m4')
m4_include(`ptx/sm_90/image.m4')
m4_include(`ptx/sm_90/segments.m4')
m4_include(`ptx/sm_90/prefetch.m4')
m4_include(`ptx/sm_90/prepare.m4')
m4_include(`ptx/sm_90/pipeline.m4')
m4_include(`ptx/sm_90/tiles.m4')
m4_include(`ptx/sm_90/weights.m4')
m4_include(`ptx/sm_90/consumer.m4')
m4_include(`ptx/sm_90/main_loop.m4')
m4_include(`ptx/sm_90/twins.m4')
m4_include(`ptx/sm_90/split.m4')
m4_include(`ptx/sm_90/assist.m4')
m4_include(`ptx/sm_90/store.m4')
m4_include(`ptx/sm_90/product.m4')

.extern .shared .align 1024 .b8 shared[];

PRODUCT_KERNELS(`PRODUCT_KERNEL')
PREPARE_KERNELS(`PREPARE_KERNEL')

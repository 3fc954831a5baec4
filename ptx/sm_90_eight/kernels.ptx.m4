// Hopper's 8-bit family: the product kernel of ptx/sm_90/product.m4 with another main loop and token warp, and
// its first kernel.
m4_include(`ptx/frame/frame.m4')
DEF(`PLANE_STEPS', EIGHT_PLANE_STEPS)
DEF(`IN_PLACE', 0)
DEF(`TABLE_BYTES', EIGHT_TABLE_BYTES)
m4_include(`ptx/sm_90/segments.m4')
m4_include(`ptx/sm_90/pipeline.m4')
m4_include(`ptx/sm_90/tiles.m4')
m4_include(`ptx/sm_90/weights.m4')
m4_include(`ptx/sm_90/consumer.m4')
m4_include(`ptx/sm_90/split.m4')
m4_include(`ptx/sm_90/store.m4')
m4_include(`ptx/sm_90/product.m4')
m4_include(`ptx/sm_90_eight/values.m4')
m4_include(`ptx/sm_90_eight/rounders.m4')
m4_include(`ptx/sm_90_eight/tokens.m4')
m4_include(`ptx/sm_90_eight/results.m4')
m4_include(`ptx/sm_90_eight/codes.m4')
m4_include(`ptx/sm_90_eight/tables.m4')
m4_include(`ptx/sm_90_eight/main_loop.m4')

.extern .shared .align 1024 .b8 shared[];

EIGHT_KERNELS(`PRODUCT_KERNEL')
m4_include(`ptx/sm_90_eight/round.m4')

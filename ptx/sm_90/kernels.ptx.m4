// The Hopper family. prepare.m4 describes a call's first kernel, and product.m4 its last.
m4_include(`ptx/common/epilogue.m4')
m4_include(`ptx/common/layout.m4')
m4_include(`ptx/common/mx_factor.m4')
m4_include(`ptx/common/quantize.m4')
m4_include(`ptx/common/round.m4')
m4_include(`ptx/sm_90/expand.m4')
m4_include(`ptx/sm_90/segments.m4')
m4_include(`ptx/sm_90/prefetch.m4')
m4_include(`ptx/sm_90/prepare.m4')
m4_include(`ptx/sm_90/pipeline.m4')
m4_include(`ptx/sm_90/tiles.m4')
m4_include(`ptx/sm_90/weights.m4')
m4_include(`ptx/sm_90/consumer.m4')
m4_include(`ptx/sm_90/twins.m4')
m4_include(`ptx/sm_90/split.m4')
m4_include(`ptx/sm_90/assist.m4')
m4_include(`ptx/sm_90/store.m4')
m4_include(`ptx/sm_90/product.m4')

.extern .shared .align 1024 .b8 shared[];

PRODUCT_KERNELS(`PRODUCT_KERNEL')
PREPARE_KERNELS(`PREPARE_KERNEL')

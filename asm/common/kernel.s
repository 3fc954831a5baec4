// A kernel's entry, descriptor and metadata.
//
// Every kernel has s[kernarg], s[group_x], s[group_y], s[group_z], s[wave] and v[lane], and starts with all 64 lanes
// active. Macros expect all lanes active and leave them so, unless they say otherwise. None uses scratch memory, and
// denormals are kept.

.macro begin_kernel name
  .text
  .p2align 8
  export \name
\name:
  forget_registers
  sgpr kernarg, 2
  sgprs group_x, group_y, group_z, wave
  vgpr lane
  // The ISA guide asks for this before LDS is used.
  s_mov_b32 m0, -1
  v_readfirstlane_b32 s[wave], v[lane]
  v_and_b32 v[lane], WAVE_LANES - 1, v[lane]
  s_lshr_b32 s[wave], s[wave], 6
.endm

.macro export name
  .globl \name
  .protected \name
  .type \name, @function
.endm

.macro end_kernel name, threads, lds_bytes, argument_bytes
  s_endpgm
  .size \name, . - \name
  describe_entry \name, \threads, \lds_bytes, \argument_bytes
.endm

// A kernel that takes a LAUNCH and records has a second name, for more than one of them.
.macro end_list_kernel name, threads, lds_bytes, record_bytes
  end_kernel \name, \threads, \lds_bytes, LAUNCH_BYTES+\record_bytes
  export \name\()_many
  .set \name\()_many, \name
  describe_entry \name\()_many, \threads, \lds_bytes, LAUNCH_BYTES+MAX_PROBLEMS*\record_bytes
.endm

.macro describe_entry name, threads, lds_bytes, argument_bytes
  .altmacro
  describe_kernel \name, %(\threads), %(\lds_bytes), %(\argument_bytes), %((vgpr_peak + 3) & ~3), %sgpr_peak
.endm

.macro describe_kernel kernel, threads, lds_bytes, argument_bytes, vector_count, scalar_count
  .noaltmacro
  .rodata
  .p2align 6
  .amdhsa_kernel \kernel
    .amdhsa_group_segment_fixed_size \lds_bytes
    .amdhsa_private_segment_fixed_size 0
    .amdhsa_kernarg_size \argument_bytes
    .amdhsa_user_sgpr_kernarg_segment_ptr 1
    .amdhsa_system_sgpr_workgroup_id_x 1
    .amdhsa_system_sgpr_workgroup_id_y 1
    .amdhsa_system_sgpr_workgroup_id_z 1
    .amdhsa_next_free_vgpr \vector_count
    .amdhsa_next_free_sgpr \scalar_count
    .amdhsa_accum_offset \vector_count
    .amdhsa_float_denorm_mode_32 3
    .amdhsa_float_denorm_mode_16_64 3
  .end_amdhsa_kernel
  .amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.target: amdgcn-amd-amdhsa--gfx950
amdhsa.kernels:
  - .name: \kernel
    .symbol: \kernel\().kd
    .args: [{.offset: 0, .size: \argument_bytes, .value_kind: by_value}]
    .kernarg_segment_size: \argument_bytes
    .kernarg_segment_align: 16
    .group_segment_fixed_size: \lds_bytes
    .private_segment_fixed_size: 0
    .wavefront_size: 64
    .sgpr_count: \scalar_count
    .vgpr_count: \vector_count
    .max_flat_workgroup_size: \threads
  .end_amdgpu_metadata
.endm

// Instruction prefetch reads past the last kernel, so LLVM ends its code with these 256 s_nop too.
.macro end_code_object
  .text
  .p2alignl 6, 0xBF800000
  .fill 256, 4, 0xBF800000
.endm

function(sm_90_harness name schedule sms)
  fp4_test(sm_90.${name} env FP4_SIM_SEED=${schedule} FP4_SIM_SMS=${sms} "${ROOT}/tests/nvidia/simulated.sh" sm_90
           "${OUT}/tests/core/harness" --device cuda --seed 90${schedule} ${ARGN})
endfunction()

sm_90_harness(random 0 132 --kernel sm90_ --cases 10)
# Few SMs give each block many tiles, and tiles their full width.
sm_90_harness(persistent 1 3 --kernel sm90_ --cases 5)
sm_90_harness(widest 2 2 --kernel sm90_nvfp4_f16 --op gemm,gated --cases 2 --shape 512,136,320 --align dense)
sm_90_harness(bands 3 5 --kernel sm90_mxfp4_bf16_64 --op gemm,batched --cases 2 --shape 1300,136,128 --align dense)
# Both rings wrap, and scale rows start off a word.
sm_90_harness(deep 4 1 --kernel sm90_mxfp4 --op gemm,gated --cases 2 --shape 40,24,2880 --align dense)
# Partial sums with room of their own, and over the stages.
sm_90_harness(split 5 132 --kernel sm90_nvfp4_bf16 --op gemm,gated --cases 2 --shape 40,24,4096 --align dense)
sm_90_harness(split.wide 6 2 --kernel sm90_nvfp4_f16_128 --op gemm,gated --cases 2 --shape 152,64,4096 --align dense)
# Enough activations for the first kernel that takes four steps a warp.
sm_90_harness(long_rows 8 1 --kernel _128x256 --op gemm --cases 4 --shape 90,8,1216 --align dense)
# Twins whose K ends in either half of a stage, or before the second has begun.
sm_90_harness(twins 9 2 --kernel sm90_nvfp4_f16_64 --op gemm,gated --cases 2 --shape 200,136,1120 --align dense)
sm_90_harness(twins.short 10 1 --kernel sm90_mxfp4_bf16_64 --op gemm,gated --cases 2 --shape 100,136,96 --align dense)

# `launch` is what the simulator must print of a launch, so that the case keeps taking the path that it is for.
function(sm_90_path name schedule sms launch)
  sm_90_harness(${name} ${schedule} ${sms} ${ARGN} --align dense)
  set_tests_properties(sm_90.${name} PROPERTIES ENVIRONMENT_MODIFICATION FP4_SIM_TRACE=set:1
                       PASS_REGULAR_EXPRESSION "${launch}.* 0 failed")
endfunction()

sm_90_path(assisted 11 3 "grid .1,3,1" --kernel nvfp4_f16_128x160 --op gated --cases 3 --shape 40,104,4160)
# The second block of the last assistants has no tile.
sm_90_path(assisted.split 12 22 "grid .2,11,1" --kernel mxfp4_bf16_128x160 --op gemm --cases 3 --shape 40,896,5120)
sm_90_path(assisted.parts 34 4 "grid .1,4,1" --kernel nvfp4_f16_128x160 --op gemm --cases 2 --shape 24,128,8192)
# Assistants go on to tiles of their own, and store the first of those by the porter.
sm_90_path(assisted.waves 35 3 "grid .1,3,1" --kernel sm90_mxfp4_bf16_128x256 --op gemm,batched,grouped --cases 6
           --shape 24,896,2048)
# Several tiles to a block, of which the last along both sides are ragged.
sm_90_harness(porter 36 1 --kernel sm90_nvfp4_f16_128 --op gemm,batched,grouped --cases 9 --shape 296,264,96 --align dense)
fp4_test(sm_90.porter.careful env FP4_SIM_SMS=2 "${ROOT}/tests/nvidia/simulated.sh" sm_90
         "${OUT}/tests/nvidia/sm_90/careful_porter" cuda 760)
sm_90_harness(twins.widest 37 2 --kernel sm90_nvfp4_bf16_64 --op gemm,gated --cases 4 --shape 156,64,1088 --align dense)
# Some of these cases are batch invariant, with K split four ways.
sm_90_harness(invariant 14 12 --kernel default --op gemm --cases 24 --shape 100,16,4096 --align dense)
sm_90_harness(chain 15 132 --kernel chain_ --cases 12 --max-work 1e6)
# Rows that run alone take a chain kernel, and must get the same bits.
set(invariant --kernel default --invariant)
sm_90_path(chain.like_sm_90 16 132 "sm90_.*chain_[^\n]*cluster of 4" ${invariant} --op gemm,gated --cases 10
           --shape 20,32,4160)
sm_90_path(chain.like_mid 31 132 "mid_[^\n]*\n[^\n]*chain_[^\n]*cluster of 4" ${invariant} --op gemm,gated --cases 14
           --shape 40,32,8704)
sm_90_path(chain.unpaired 34 2 "mid_[^\n]*\n[^\n]*chain_[nm][vx]fp4" ${invariant} --op gemm,gated --cases 14
           --shape 40,128,1024)
sm_90_path(chain.like_experts 32 9 "experts_wide[^\n]*\n[^\n]*chain_moe" ${invariant} --op moe --cases 12 --shape 40,96,1344)
sm_90_path(chain.layer 33 5 "chain_moe[^\n]*\n[^\n]*chain_moe[^\n]*\n[^\n]*moe_sum" ${invariant} --op layer --cases 6
           --shape 20,64,576 --experts 8,2)
sm_90_harness(many_parts 7 4 --kernel sm90_nvfp4_f16_128x160 --op grouped,moe --cases 40 --max-work 1e6)

sm_90_harness(in_place 25 3 --kernel in_place_ --cases 4 --max-work 1e6)
sm_90_path(in_place.split 26 132 "grid .[2-8],[0-9]+,1" --kernel in_place_nvfp4_f16 --cases 2 --shape 40,24,4128)
sm_90_harness(in_place.own_loop 38 1 --kernel in_place_ --op gemm --cases 2 --shape 192,264,448 --align dense)
# Two row tiles on three SMs, so that the second has narrower tiles than the first.
sm_90_harness(last_wave 27 3 --kernel in_place_mxfp4 --op gemm --cases 2 --shape 1000,256,128 --align dense)
# Only long products go in pairs.
sm_90_path(paired 28 2 "cluster of 2" --kernel mxfp4_bf16_128x256 --op gemm --cases 1 --shape 500,200,5440)

sm_90_harness(wide_weights 20 3 --kernel wgmma_ --cases 8 --max-work 1e6)
# The widest tiles, several to a block; more than one band; and a split whose last part has a ragged end.
sm_90_harness(wide_weights.widest 21 2 --kernel wgmma_bf16 --op gemm --cases 6 --shape 500,504,352 --align dense)
sm_90_harness(wide_weights.bands 22 4 --kernel wgmma_mxfp8 --cases 2 --shape 2300,200,96 --align dense)
sm_90_path(wide_weights.split 23 132 "cluster of [3-8]" --kernel wgmma_ --cases 2 --shape 40,25,4128)
# What this split sends lies over the stages.
sm_90_path(wide_weights.overlay 19 2 "cluster of 2" --kernel wgmma_f16 --op gemm --cases 4 --shape 144,128,4096)
sm_90_harness(wide_weights.deep 24 1 --kernel wgmma_ --cases 2 --shape 20,130,1600 --align dense)

sm_90_harness(eight.widest 15 2 --kernel eight_ --op gemm,gated --cases 2 --shape 408,136,288 --align dense)
sm_90_path(eight.paired 29 2 "cluster of 2" --kernel eight_nvfp4 --op gemm --cases 1 --shape 352,200,11264)
# Both rings wrap, and scale rows start off a word.
sm_90_harness(eight.deep 16 1 --kernel eight_ --op gemm,moe --cases 2 --shape 40,24,4416 --align dense)
# Maps bring the scales too.
sm_90_harness(eight.mapped_scales 31 1 --kernel eight_ --op gemm,gated,moe --cases 3 --shape 24,136,1536 --align dense)
# The first kernel reads such a row twice.
sm_90_harness(eight.long_rows 30 4 --kernel eight_mxfp4 --op gemm --cases 1 --shape 3,8,33056 --align dense)
sm_90_path(eight.split 17 132 "grid .[2-8],[0-9]+,1" --kernel eight_ --op gemm,gated --cases 2 --shape 40,24,4096)
# Blocks go on from tile to tile, and leave plain results for the token warp to store.
sm_90_harness(eight.results 34 1 --kernel eight_ --op gemm,batched --cases 6 --shape 300,200,800 --align dense)
# An odd count of octets with a loop of its own.
sm_90_harness(eight.fine 32 1 --kernel eight_ --op gemm --cases 1 --shape 134,64,544 --align dense)
# The first kernel has under half as many blocks as there are rows, and leaves the others to a rounder.
sm_90_path(eight.rounders 33 2 "eight_round: grid .[1-3][0-9][0-9],1,1" --kernel eight_mxfp4 --op moe --cases 3
           --shape 800,776,288)
sm_90_harness(eight.many_parts 18 4 --kernel eight_mxfp4 --op grouped,moe --cases 24 --max-work 1e6)

# The harness, with most of x left to the product. `launch` is as above, and shows a first kernel that is cut short.
function(rest_harness name schedule sms launch)
  fp4_test(sm_90.rest.${name} env FP4_SIM_SEED=${schedule} FP4_SIM_SMS=${sms} FP4_SIM_TRACE=1
           "${ROOT}/tests/nvidia/simulated.sh" sm_90 "${OUT}/tests/nvidia/sm_90/any_pace" --device cuda --seed 92${schedule}
           --align dense ${ARGN})
  set_tests_properties(sm_90.rest.${name} PROPERTIES PASS_REGULAR_EXPRESSION "${launch}.* 0 failed")
endfunction()

rest_harness(columns 0 2 "prepare2: grid .5,1,1" --kernel f16_128x256 --op gemm,gated,moe --cases 4 --shape 40,264,1632)
rest_harness(mxfp4 1 3 "prepare1: grid .6,1,1" --kernel sm90_mxfp4_bf16_128x256 --op gemm,moe --cases 6 --shape 24,392,1056)
rest_harness(bands 2 2 "prepare2: grid .169,1,1" --kernel sm90_nvfp4_bf16_128x256 --op gemm,moe --cases 4
             --shape 2700,136,544)
# Four tiles on five SMs, of which the fifth writes.
rest_harness(writers 4 5 "128x160: grid .1,5,1" --kernel sm90_nvfp4_f16_128x160 --op gemm --cases 4 --shape 12,512,1088)
rest_harness(writers.groups 5 9 "192x168: grid .1,9,1" --kernel sm90_mxfp4_bf16_192 --op grouped --cases 6 --shape 12,380,1088)
# The first kernel takes four steps a warp.
rest_harness(long 3 1 "prepare4: grid .13,1,1" --kernel sm90_nvfp4_f16_128x256 --op gemm --cases 3 --shape 16,8,20000)

# The harness, with random tilings in place of the chosen ones.
function(mid_harness name schedule)
  fp4_test(sm_90.mid.${name} env FP4_SIM_SEED=${schedule} "${ROOT}/tests/nvidia/simulated.sh" sm_90
           "${OUT}/tests/nvidia/sm_90/any_tiling" --device cuda --seed 91${schedule} ${ARGN})
  set_tests_properties(sm_90.mid.${name} PROPERTIES FAIL_REGULAR_EXPRESSION "took none")
endfunction()

mid_harness(random 0 --kernel mid_ --cases 12 --max-work 1e6)
# Every ring wraps, and teams and ranks get unequal parts.
mid_harness(deep 1 --kernel _m96 --cases 5 --shape 27,70,9728 --align dense)
# Several rounds, of which the later are short, and tiles of tokens.
mid_harness(broad 2 --kernel mid_ --cases 3 --shape 150,650,1536 --align dense)
# Quantisers go round their barriers.
mid_harness(deep.quantizing 3 --kernel mid_mxfp4_quantize --cases 6 --shape 27,70,9728 --align dense)
# Scales are gathered, in several turns of a warp, and end within a stage.
mid_harness(gathered 4 --kernel mid_ --cases 4 --shape 30,171,2880 --align dense)
fp4_test(sm_90.mid.choice "${OUT}/tests/nvidia/sm_90/mid_choice")

fp4_test(sm_90.choice "${OUT}/tests/nvidia/sm_90/choice")

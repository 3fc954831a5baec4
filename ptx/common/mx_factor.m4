m4_divert(-1)
// An MXFP4 scale as the one factor that turns a code, put at the foot of a bf16 exponent, into its value.

// The largest E8M0 byte whose scale times 2^126 is a bf16 number.
m4_define(`MX_SMALL', 128)

// MX_SMALL_FACTOR(factor in both halves, byte up to MX_SMALL)
m4_define(`MX_SMALL_FACTOR', `mad.lo.u32 $1, $2, 0x00800080, 0x3F003F00;')
m4_divert(0)m4_dnl

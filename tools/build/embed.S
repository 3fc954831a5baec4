// Makes the bytes of FILE the read-only symbols fp4_blob_NAME and fp4_blob_NAME_end.
#define JOIN(a, b, c) a##b##c
#define SYMBOL(name, suffix) JOIN(fp4_blob_, name, suffix)

	.section .rodata.fp4_blob, "a"
	.balign 256
	.globl SYMBOL(NAME, ), SYMBOL(NAME, _end)
	.hidden SYMBOL(NAME, ), SYMBOL(NAME, _end)
SYMBOL(NAME, ):
	.incbin FILE
SYMBOL(NAME, _end):
	.section .note.GNU-stack, "", %progbits

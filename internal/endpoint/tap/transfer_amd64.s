#include "textflag.h"

TEXT ·transfer(SB), NOSPLIT, $0-48
	MOVQ    call+0(FP), AX
	MOVQ    fd+8(FP), DI
	MOVQ    data+16(FP), SI
	MOVQ    length+24(FP), DX
	SYSCALL
	XORL    BX, BX
	TESTQ   AX, AX
	JGE     done
	SUBQ    AX, BX // a negated errno
	XORL    AX, AX

done:
	MOVQ AX, n+32(FP)
	MOVQ BX, errno+40(FP)
	RET

#include "textflag.h"

TEXT ·transfer(SB), NOSPLIT, $0-48
	MOVD call+0(FP), R8
	MOVD fd+8(FP), R0
	MOVD data+16(FP), R1
	MOVD length+24(FP), R2
	SVC
	MOVD $0, R1
	CMP  $0, R0
	BGE  done
	NEG  R0, R1         // a negated errno
	MOVD $0, R0

done:
	MOVD R0, n+32(FP)
	MOVD R1, errno+40(FP)
	RET

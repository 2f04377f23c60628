// Marks an object whose device code has yet to be linked. relocatable.py looks for the text.
#pragma once

#ifndef __MUSA_ARCH__
__attribute__((used)) static const char musabridge_mark[] = MUSABRIDGE_MARK;
#endif

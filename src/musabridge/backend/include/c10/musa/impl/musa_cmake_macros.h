// c10/musa/MUSAMacros.h includes this, and only a CUDA build of torch has the original.
#pragma once

// Parameter types for the builtins' modifiers, which must be known when compiling.
#pragma once

namespace hipkiln::emulator {

struct Constant {
  int value;
  consteval Constant(int value) : value(value) {}
};

void only_zero_is_emulated();

struct Zero {
  consteval Zero(int value) {
    if (value != 0) only_zero_is_emulated();
  }
};

}  // namespace hipkiln::emulator

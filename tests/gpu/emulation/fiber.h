/* tests/gpu/emulation/fiber.h: a stack of its own on which an emulated thread can wait for the others. */
#pragma once

#include <cstddef>

namespace emulation
{
class Fiber
{
  public:
    /* `body` first runs at the first resume(), and never returns. */
    explicit Fiber(void (*body)());

    /* Runs the fiber until it calls suspend(). */
    void resume();
    void suspend();

  private:
    static void begin();

    void (*body_)();
    char *stack_;
    bool has_begun_ = false;
    void *place_[5] = {}; /* as __builtin_setjmp wants it */
};
} // namespace emulation

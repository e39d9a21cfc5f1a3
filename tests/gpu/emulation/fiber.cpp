/* tests/gpu/emulation/fiber.cpp: setcontext makes a system call, so it only gets a fiber onto its stack.
 * Every later switch is the compiler's own jump, which no sanitizer intercepts. */
#include "emulation/fiber.h"

#include <sys/mman.h>
#include <ucontext.h>

#include "emulation/machine.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#define FOR_ASAN(call) call
#else
#define FOR_ASAN(call)
#endif

#define SWITCHES __attribute__((noinline, no_sanitize("address")))

namespace emulation
{
constexpr size_t STACK_BYTES = 256 << 10, GUARD_BYTES = 64 << 10;

static Fiber *beginning;
static void *resumer[5];
[[maybe_unused]] static const void *resumer_stack;
[[maybe_unused]] static size_t resumer_bytes;

/* The compiler wants a jump in another function than its target. */
SWITCHES static void jump(void **place)
{
    __builtin_longjmp(place, 1);
}

Fiber::Fiber(void (*body)()) : body_(body)
{
    void *memory = mmap(nullptr, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED || mprotect(memory, GUARD_BYTES, PROT_NONE) != 0)
        fault("there is no memory for a stack");
    stack_ = static_cast<char *>(memory) + GUARD_BYTES;
}

SWITCHES void Fiber::begin()
{
    FOR_ASAN(__sanitizer_finish_switch_fiber(nullptr, &resumer_stack, &resumer_bytes));
    beginning->body_();
}

SWITCHES static void move_to(char *stack, void (*function)())
{
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = stack, .ss_flags = 0, .ss_size = STACK_BYTES};
    context.uc_link = nullptr;
    makecontext(&context, function, 0);
    setcontext(&context);
}

SWITCHES void Fiber::resume()
{
    [[maybe_unused]] void *fake_stack = nullptr;
    FOR_ASAN(__sanitizer_start_switch_fiber(&fake_stack, stack_, STACK_BYTES));
    if (__builtin_setjmp(resumer) == 0) {
        if (has_begun_)
            jump(place_);
        has_begun_ = true;
        beginning = this;
        move_to(stack_, begin);
    }
    FOR_ASAN(__sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr));
}

SWITCHES void Fiber::suspend()
{
    [[maybe_unused]] void *fake_stack = nullptr;
    FOR_ASAN(__sanitizer_start_switch_fiber(&fake_stack, resumer_stack, resumer_bytes));
    if (__builtin_setjmp(place_) == 0)
        jump(resumer);
    FOR_ASAN(__sanitizer_finish_switch_fiber(fake_stack, &resumer_stack, &resumer_bytes));
}
} // namespace emulation

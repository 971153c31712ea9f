#pragma once

#include <ucontext.h>

#include <cstddef>
#include <cstdint>
#include <span>

// A suspended call stack. A warp's instruction takes 32 switches, and swapcontext makes a system call for each,
// so x86-64 has its own.

namespace gyre::twin {

#ifdef __x86_64__

struct Fiber {
  void* stack_pointer;
  void* frame_pointer;
  void* resume_at;

  /// `entry` never returns. It finds the stack as a call leaves it, 8 bytes below a multiple of 16.
  void prepare(std::span<std::byte> stack, void (*entry)()) {
    auto* return_address = reinterpret_cast<void**>(stack.data() + stack.size()) - 1;
    *return_address = nullptr;
    *this = {return_address, nullptr, reinterpret_cast<void*>(entry)};
  }
};

/// Every other register is declared lost, so the compiler saves those that it needs.
inline void switch_fiber(Fiber* from, Fiber* to) {
  asm volatile(
      "leaq 1f(%%rip), %%rax\n"
      "movq %%rsp, 0(%0)\n"
      "movq %%rbp, 8(%0)\n"
      "movq %%rax, 16(%0)\n"
      "movq 0(%1), %%rsp\n"
      "movq 8(%1), %%rbp\n"
      "jmpq *16(%1)\n"
      "1:"
      : "+D"(from), "+S"(to)
      :
      : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0", "xmm1",
        "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13",
        "xmm14", "xmm15", "cc", "memory");
}

#else

struct Fiber {
  ucontext_t context;

  void prepare(std::span<std::byte> stack, void (*entry)()) {
    getcontext(&context);
    context.uc_stack = {.ss_sp = stack.data(), .ss_size = stack.size()};
    makecontext(&context, entry, 0);
  }
};

inline void switch_fiber(Fiber* from, Fiber* to) { swapcontext(&from->context, &to->context); }

#endif

}  // namespace gyre::twin

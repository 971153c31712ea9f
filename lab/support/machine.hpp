#pragma once

#include <string>

#include "core/types.hpp"

// What this machine offers: devices, precisions and memory.

namespace gyre::lab {

/// Asks nothing of the device, so that a run from a GPU can be read without one.
Device parse_device(std::string_view text);
/// auto, f32 or bf16. Auto is bf16 where the device multiplies it in hardware, as every usable GPU does.
DType parse_precision(std::string_view text, Device device);
int parse_threads(std::string_view text);

/// The bytes that this process holds, and the most that it has held.
double resident_memory();
double peak_memory();

/// Refuses a job that needs more than the GPU has, or than the physical memory, the process's cgroups and its
/// own limits allow: "WHAT needs about 9.1 GB of memory, but …". `processes` of this machine each need as much.
void require_memory(double bytes, std::string_view what, Device device = Device::cpu, int processes = 1);

}  // namespace gyre::lab

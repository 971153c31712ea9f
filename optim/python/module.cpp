// gyre_optim._native: arrays by DLPack, errors as Python's, and the threads and stream of the caller.

#include <cblas.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <omp.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <mutex>

#include "core/error.hpp"
#include "core/parallel.hpp"
#include "kernels/cuda/runtime.hpp"
#include "optim/python/batch.hpp"
#include "optim/svd.hpp"

namespace gyre::optim::python {
namespace {

namespace nb = nanobind;

using Array = nb::ndarray<float, nb::c_contig>;
using ReadOnlyArray = nb::ndarray<const float, nb::c_contig>;

template <class AnyArray>
Tensor borrowed(const AnyArray& array) {
  const int type = array.device_type();
  const bool is_on_gpu = type == nb::device::cuda::value;
  require(is_on_gpu || type == nb::device::cpu::value || type == nb::device::cuda_host::value,
          "an array must be on the CPU or on an NVIDIA GPU, got DLPack's device type {}", type);
  return Tensor::over(const_cast<float*>(array.data()), Shape(std::span(array.shape_ptr(), array.ndim())),
                      DType::f32, is_on_gpu ? Device::cuda : Device::cpu, std::make_shared<AnyArray>(array));
}

/// Where a call computes.
struct Place {
  /// OpenMP's own number, unless given.
  std::optional<int> threads;
  std::optional<int> gpu;
  std::uintptr_t stream = 0;
};

/// Calls take turns, since the thread count and a GPU's queue are the process's. Python goes on meanwhile.
void compute(const Place& place, FunctionRef<void()> work) {
  static std::mutex turn;
  const nb::gil_scoped_release unlocked;
  const std::scoped_lock lock(turn);
  set_thread_count(std::min(place.threads.value_or(omp_get_max_threads()), max_thread_count));
  if (!place.gpu) return work();
  kernels::cuda::in_stream(*place.gpu, std::bit_cast<void*>(place.stream), work);
}

/// An SVD puts OpenBLAS on one thread. Its pthread build would stay so, and NumPy may be using the same one.
class KeepBlasThreads {
 public:
  KeepBlasThreads() { set(1); }
  ~KeepBlasThreads() { set(previous_); }
  KeepBlasThreads(const KeepBlasThreads&) = delete;
  KeepBlasThreads& operator=(const KeepBlasThreads&) = delete;

 private:
  static void set(int threads) {
    if (openblas_get_parallel() == OPENBLAS_THREAD) openblas_set_num_threads(threads);
  }

  int previous_ = openblas_get_num_threads();
};

DType precision_of(const std::string& name, Device device) {
  require(name == "auto" || name == "f32" || name == "bf16", "precision must be auto, f32 or bf16, got '{}'",
          name);
  return name == "bf16" || (name == "auto" && (device == Device::cuda || kernels::on(device).native_bf16))
             ? DType::bf16
             : DType::f32;
}

/// Without a schedule, by the SVD.
void polar(const Array& result, const ReadOnlyArray& matrices, std::optional<int> schedule,
           std::optional<int> steps, const std::string& precision, const Place& place) {
  const Tensor out = borrowed(result), x = borrowed(matrices);
  require(x.shape().rank() >= 2 && out.shape() == x.shape(), "polar: expected matrices, got shape {}",
          x.shape());
  const DType products = precision_of(precision, x.device());
  const auto named = static_cast<NsSchedule>(schedule.value_or(0));
  const std::vector<Quintic> quintics = ns_coefficients(named, steps.value_or(default_steps(named)));
  if (x.size() == 0) return;
  compute(place, [&] {
    require(std::isfinite(norm(x)), "polar: the array is not finite in f32");
    if (schedule) return iterate(out, x, quintics, products);
    const KeepBlasThreads kept;
    out.copy_from(exact_polar(x, NullSpace::keep));
  });
}

MatrixView view_of(const std::string& layout, const Shape& shape) {
  if (layout == "experts") return MatrixView::expert_bank(shape);
  return layout == "convolution" ? MatrixView::convolution(shape) : MatrixView::plain(shape);
}

void check_view(const std::string& layout, const std::vector<Index>& sizes, Index blocks) {
  view_of(layout, Shape(std::span(sizes))).split(blocks);
}

/// `lend(name, key, shape)` gives an array with as many elements as the shape.
Batch make_batch(const Settings& settings, const std::string& precision, bool is_on_gpu, Index steps_taken,
                 std::optional<std::array<double, 3>> coefficients, bool is_transposed,
                 const nb::callable& lend) {
  // Shared, since copies are made while Python is unlocked.
  const auto lender = [lend = std::make_shared<nb::callable>(lend)](
                          const std::string& name, const std::string& key, const Shape& shape) {
    const nb::gil_scoped_acquire locked;
    const std::vector<Index> sizes(shape.sizes().begin(), shape.sizes().end());
    return borrowed(nb::cast<Array>((*lend)(name, key, sizes), /*convert=*/false)).reshape(shape);
  };
  Batch batch{.settings = settings,
              .options = {.precision = precision_of(precision, is_on_gpu ? Device::cuda : Device::cpu),
                          .lender = lender,
                          .steps_taken = steps_taken},
              .is_transposed = is_transposed};
  if (coefficients) batch.quintic = Quintic{(*coefficients)[0], (*coefficients)[1], (*coefficients)[2]};
  return batch;
}

void add_parameter(Batch& batch, const Array& weight, const ReadOnlyArray& gradient, const std::string& name,
                   Role role, const std::string& layout, Index projections, Index heads,
                   const LogitFactor& factor) {
  Parameter parameter{.name = name, .role = role, .value = borrowed(weight), .gradient = borrowed(gradient)};
  parameter.view = {1, 1, parameter.value.size()};
  if (is_hidden_matrix(role)) {
    parameter.view = view_of(layout, parameter.value.shape());
    parameter.projections = projections;
    parameter.heads = projections * heads;
  }
  parameter.logit_factor = factor;
  batch.parameters.push_back(std::move(parameter));
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) try {
  std::rethrow_exception(thrown);
} catch (const InputError& fault) {
  PyErr_SetString(PyExc_ValueError, fault.what());
} catch (const Diverged& fault) {
  PyErr_SetString(PyExc_FloatingPointError, fault.what());
}

void bind_settings(nb::module_& native) {
  nb::enum_<ShapeScale>(native, "ShapeScale")
      .value("mup", ShapeScale::mup)
      .value("keller", ShapeScale::keller)
      .value("moonshot", ShapeScale::moonshot);
  nb::class_<Settings>(native, "Settings")
      .def_rw("lr", &Settings::lr)
      .def_rw("adam_lr", &Settings::adam_lr)
      .def_rw("weight_decay", &Settings::weight_decay)
      .def_rw("momentum", &Settings::momentum, nb::arg("beta").none())
      .def_rw("nesterov", &Settings::nesterov)
      .def_rw("beta1", &Settings::beta1)
      .def_rw("beta2", &Settings::beta2)
      .def_rw("ns_steps", &Settings::ns_steps)
      .def_rw("shape_scale", &Settings::shape_scale)
      .def_rw("per_head", &Settings::per_head)
      .def_rw("split_qkv", &Settings::split_qkv)
      .def_rw("logit_bound", &Settings::logit_bound)
      .def_rw("cap", &Settings::cap)
      .def_rw("floor", &Settings::floor)
      .def_rw("scale_lr", &Settings::scale_lr)
      .def("validate", &Settings::validate);
  native.def("defaults", [](const std::string& name) { return defaults(name); });
}

void bind_parameters(nb::module_& native) {
  using Kind = LogitFactor::Kind;
  nb::enum_<Role>(native, "Role")
      .value("hidden", Role::hidden)
      .value("embedding", Role::embedding)
      .value("head", Role::head)
      .value("gain", Role::gain)
      .value("bias", Role::bias);
  nb::enum_<Kind>(native, "Kind")
      .value("none", Kind::none)
      .value("gain", Kind::gain)
      .value("shift", Kind::shift)
      .value("projection", Kind::projection)
      .value("bias", Kind::bias);
  nb::class_<LogitFactor>(native, "LogitFactor")
      .def("__init__", [](LogitFactor* self, Kind kind, Index width, Index head_size, Index heads) {
        require(std::min({width, head_size, heads}) >= 1, "an attention block's sizes must be at least 1");
        new (self) LogitFactor{.kind = kind, .width = width, .head_size = head_size, .heads = heads};
      });
  native.def("check_view", check_view);
}

void bind_work(nb::module_& native) {
  using nb::arg;
  nb::class_<Place>(native, "Place")
      .def(nb::init<std::optional<int>, std::optional<int>, std::uintptr_t>(), arg("threads") = nb::none(),
           arg("gpu") = nb::none(), arg("stream") = 0);
  nb::class_<Batch>(native, "Batch")
      .def("add", add_parameter, arg("weight").noconvert(), arg("gradient").noconvert(), arg("name"),
           arg("role"), arg("layout"), arg("projections"), arg("heads"), arg("factor"));
  native.def("batch", make_batch, arg("settings"), arg("precision"), arg("is_on_gpu"), arg("steps_taken"),
             arg("coefficients").none(), arg("is_transposed"), arg("lend"));
  native.def("step", [](const std::vector<Batch>& batches, const Place& place) {
    compute(place, [&] { step(batches); });
  });
  native.def("project", [](const std::vector<Batch>& batches, const Place& place) {
    double change = 0;
    compute(place, [&] {
      const KeepBlasThreads kept;
      change = project(batches);
      release_idle_memory();
    });
    return change;
  });
  native.def("polar", polar, arg("result").noconvert(), arg("matrices").noconvert(), arg("schedule").none(),
             arg("steps").none(), arg("precision"), arg("place"));
}

}  // namespace

NB_MODULE(_native, native) {  // NOLINT: the macro declares Python's entry point.
  nb::register_exception_translator(translate);
  native.attr("version") = GYRE_VERSION;
  native.attr("schedules") = ns_schedule_names;
  bind_settings(native);
  bind_parameters(native);
  bind_work(native);
}

}  // namespace gyre::optim::python

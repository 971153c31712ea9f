#include "tests/cuda/gpu.hpp"
#include "tests/cuda/twin/twin.hpp"

namespace gyre::test {
namespace {

using twin::Order;

void with_each(const std::vector<twin::Settings>& all, const std::function<void()>& body) {
  for (const twin::Settings& settings : all) {
    SCOPED_TRACE(testing::Message() << settings.card.name << ", order " << static_cast<int>(settings.order));
    const twin::UseSettings use(settings);
    body();
  }
}

}  // namespace

void skip_without_gpu() {}

void on_each_card(const std::function<void()>& body) {
  // With few multiprocessors, small cases reach the paths in which a block takes many tiles.
  kernels::cuda::Properties small = twin::rtx5090;
  small.multiprocessors = 2;
  with_each({{twin::h100, Order::shuffled}, {twin::a100, Order::ascending}, {small, Order::descending}}, body);
}

void on_small_cards(const std::function<void()>& body) {
  std::vector<twin::Settings> all{
      {twin::h100, Order::ascending}, {twin::h100, Order::descending}, {twin::a100, Order::shuffled}};
  for (twin::Settings& settings : all) settings.card.multiprocessors = 3;
  with_each(all, body);
}

void on_one_card(const std::function<void()>& body) {
  kernels::cuda::Properties small = twin::h100;
  small.multiprocessors = 2;
  with_each({{small}}, body);
}

void in_each_order(const std::function<void()>& body) {
  with_each({{.order = Order::ascending}, {.order = Order::descending}, {.order = Order::shuffled, .seed = 1}},
            body);
}

}  // namespace gyre::test

// A whole run of the lab from a program of your own, which links gyre::lab. The settings are `train`'s flags.

#include "lab/run/train.hpp"

int main() {
  const gyre::lab::RunResult run = gyre::lab::train(
      {{"data", "copy"}, {"layers", "1"}, {"width", "32"}, {"batch", "4"}, {"steps", "20"}, {"out", "own"}});
  return run.history.back()["val_nll"] < run.history.front()["val_nll"] ? 0 : 1;
}

#include <algorithm>
#include <numeric>
#include <vector>

#include "kernels/reference/reference.hpp"

namespace gyre::kernels::reference {
namespace {

using Row = std::vector<double>;

double dot(const Row& a, const Row& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

void add_scaled(Row& sum, double weight, const Row& x) {
  for (std::size_t i = 0; i < x.size(); ++i) sum[i] += weight * x[i];
}

/// Without a table, nothing turns.
Row turned(Row x, const View& table, Index position, bool inverse = false) {
  for (Index i = 0; table && i < std::ssize(x); i += 2) {
    const double cosine = get(table, 0, position, i);
    const double sine = get(table, 0, position, i + 1) * (inverse ? -1 : 1);
    const double first = x[i];
    x[i] = first * cosine - x[i + 1] * sine;
    x[i + 1] = first * sine + x[i + 1] * cosine;
  }
  return x;
}

/// One head of one sequence.
struct Head {
  Index sequence, index, size;

  Row read(const View& view, Index row) const {
    Row values(size);
    for (Index j = 0; j < size; ++j) values[j] = get(view, sequence, row, index * size + j);
    return values;
  }
  void write(const View& view, Index row, const Row& values) const {
    for (Index j = 0; j < size; ++j) put(view, sequence, row, index * size + j, values[j]);
  }
};

template <class Visit>
void for_each_head(const View& view, Index heads, const Visit& visit) {
  for (Index sequence = 0; sequence < view.count; ++sequence) {
    for (Index head = 0; head < heads; ++head) visit(Head{sequence, head, view.cols / heads});
  }
}

/// One query's softmax over the keys that it sees.
struct Softmax {
  Row query;
  std::vector<Row> keys;
  Row weights;
  double peak, log_sum_exp;

  Softmax(const AttentionInputs& in, const Head& head, Index row) {
    const Index position = in.k.rows - in.q.rows + row;
    query = turned(head.read(in.q, row), in.rope_table, position);
    for (Index j = 0; j <= position; ++j) {
      keys.push_back(turned(head.read(in.k, j), in.rope_table, j));
      weights.push_back(dot(query, keys[j]) / std::sqrt(head.size));
    }
    peak = std::ranges::max(weights);
    double sum = 0;
    for (const double logit : weights) sum += std::exp(logit - peak);
    log_sum_exp = peak + std::log(sum);
    for (double& weight : weights) weight = std::exp(weight - log_sum_exp);
  }
};

}  // namespace

void rope(const Rope& op) {
  for_each_head(op.x, op.x.cols / op.table.cols, [&](const Head& head) {
    for (Index i = 0; i < op.x.rows; ++i)
      head.write(op.out, i, turned(head.read(op.x, i), op.table, i, op.inverse));
  });
}

void attention(const Attention& op) {
  for_each_head(op.in.q, op.in.heads, [&](const Head& head) {
    for (Index i = 0; i < op.in.q.rows; ++i) {
      const Softmax softmax(op.in, head, i);
      Row out(head.size);
      double entropy = 0;
      for (Index j = 0; j < std::ssize(softmax.weights); ++j) {
        const double weight = softmax.weights[j];
        add_scaled(out, weight, head.read(op.in.v, j));
        if (weight > 0) entropy -= weight * std::log(weight);
      }
      head.write(op.out, i, out);
      const Index at = (head.sequence * op.in.heads + head.index) * op.in.q.rows + i;
      if (op.log_sum_exp != nullptr) op.log_sum_exp[at] = static_cast<float>(softmax.log_sum_exp);
      if (op.peak != nullptr) op.peak[at] = static_cast<float>(softmax.peak);
      if (op.entropy != nullptr) op.entropy[at] = static_cast<float>(entropy);
    }
  });
}

// With p a query's softmax and dpⱼ = dout·vⱼ, logit j's gradient is pⱼ(dpⱼ − Σ p ⊙ dp).
void attention_backward(const AttentionBackward& op) {
  const Index positions = op.in.q.rows;
  for_each_head(op.in.q, op.in.heads, [&](const Head& head) {
    std::vector<Row> dq(positions, Row(head.size)), dk = dq, dv = dq;
    for (Index i = 0; i < positions; ++i) {
      const Softmax softmax(op.in, head, i);
      const Row dout = head.read(op.dout, i);
      Row dp;
      for (Index j = 0; j <= i; ++j) dp.push_back(dot(dout, head.read(op.in.v, j)));
      const double mean_dp = dot(softmax.weights, dp);
      for (Index j = 0; j <= i; ++j) {
        const double dproduct = softmax.weights[j] * (dp[j] - mean_dp) / std::sqrt(head.size);
        add_scaled(dq[i], dproduct, softmax.keys[j]);
        add_scaled(dk[j], dproduct, softmax.query);
        add_scaled(dv[j], softmax.weights[j], dout);
      }
    }
    for (Index i = 0; i < positions; ++i) {
      head.write(op.dq, i, turned(dq[i], op.in.rope_table, i, true));
      head.write(op.dk, i, turned(dk[i], op.in.rope_table, i, true));
      head.write(op.dv, i, dv[i]);
    }
  });
}

}  // namespace gyre::kernels::reference

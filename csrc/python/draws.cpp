// Draws from the states of Python's real generators, in the forms of fastload/_runtime/seeds.py.
#include "draw/draw.h"
#include "python/bindings.h"
#include "render/render.h"

namespace fastload {
namespace {

// The start of what torch.get_rng_state() gives.
struct TorchState {
  uint64_t seed;
  int32_t left, seeded;
  uint64_t next, words[Twister::kWords];
};

TorchState torch_state_of(py::handle bytes) {
  TorchState state;
  if (bytes_of(bytes).size < sizeof state)
    throw py::value_error("not the state of torch's generator");
  std::memcpy(&state, bytes_of(bytes).data, sizeof state);
  return state;
}

int checked_index(int index) {
  if (index < 0 || index > Twister::kWords) throw py::value_error("not a Mersenne Twister's state");
  return index;
}

class LibraryGenerators : public Generators, private TorchCalls {
 public:
  LibraryGenerators(const py::tuple& states, py::object calls)
      : of_torch_(states[0]),
        of_python_(states[1]),
        of_numpy_(states[2]),
        calls_(std::move(calls)) {}

  py::tuple states() {
    if (torch_) store(torch_->twister);
    if (python_) {
      py::tuple words(Twister::kWords + 1);
      for (int i = 0; i < Twister::kWords; ++i) words[i] = python_->twister.words[i];
      words[Twister::kWords] = python_->twister.index;
      of_python_ = py::make_tuple(py::tuple(of_python_)[0], words, python_->next_gauss);
    }
    if (numpy_) {
      const auto& [words, index] = numpy_->twister;
      const py::tuple old = of_numpy_;
      const py::bytes key(reinterpret_cast<const char*>(words.data()), sizeof words);
      of_numpy_ = py::make_tuple(old[0], key, index, old[3], old[4]);
    }
    return py::make_tuple(of_torch_, of_python_, of_numpy_);
  }

 private:
  Twister torchs_twister() const {
    const TorchState state = torch_state_of(of_torch_);
    Twister twister;
    std::copy_n(state.words, Twister::kWords, twister.words.begin());
    twister.index = checked_index(Twister::kWords + 1 - state.left);
    return twister;
  }

  void store(const Twister& twister) {
    TorchState state = torch_state_of(of_torch_);
    const int left = Twister::kWords + 1 - twister.index;
    // A generator that has just been seeded counts its place in another way, until it draws.
    if (left == state.left && std::equal(twister.words.begin(), twister.words.end(), state.words)) {
      return;
    }
    std::copy(twister.words.begin(), twister.words.end(), state.words);
    state.left = left;
    state.next = twister.index;
    auto bytes = of_torch_.cast<std::string>();
    std::memcpy(bytes.data(), &state, sizeof state);
    of_torch_ = py::bytes(bytes);
  }

  TorchGenerator load_torch() override {
    fuses = field<bool>(calls_, "fuses");
    return {torchs_twister(), this};
  }

  PythonGenerator load_python() override {
    const py::tuple state = of_python_, words = state[1];
    PythonGenerator python{{}, state[2].cast<std::optional<double>>()};
    python.twister.index = checked_index(words[Twister::kWords].cast<int>());
    for (int i = 0; i < Twister::kWords; ++i) {
      python.twister.words[i] = PyLong_AsUnsignedLongMask(PyTuple_GET_ITEM(words.ptr(), i));
    }
    return python;
  }

  NumpyGenerator load_numpy() override {
    const py::tuple state = of_numpy_;
    const Bytes key = bytes_of(state[1]);
    NumpyGenerator numpy;
    if (key.size != sizeof numpy.twister.words)
      throw py::value_error("not a Mersenne Twister's key");
    std::memcpy(numpy.twister.words.data(), key.data, key.size);
    numpy.twister.index = checked_index(state[2].cast<int>());
    return numpy;
  }

  // For a call that takes torch's state, and gives the next with its result.
  template <typename... Arguments>
  py::object drawn(const char* name, Twister& twister, const Arguments&... arguments) {
    store(twister);
    const py::tuple answer = calls_.attr(name)(of_torch_, arguments...);
    of_torch_ = answer[0];
    twister = torchs_twister();
    return answer[1];
  }

  float exp(float value) override { return calls_.attr("exp")(value).cast<float>(); }
  float linspace(double end, int steps, int index) override {
    return calls_.attr("linspace")(end, steps, index).cast<float>();
  }
  float uniform(Twister& twister, double low, double high) override {
    return drawn("uniform", twister, low, high).cast<float>();
  }
  int multinomial(Twister& twister, const std::vector<double>& weights) override {
    return drawn("multinomial", twister, weights).cast<int>();
  }
  void normal(Twister& twister, size_t count, std::string& floats) override {
    const Array<float> noise = drawn("normal", twister, count);
    floats.append(reinterpret_cast<const char*>(noise.data()), noise.nbytes());
  }

  py::object of_torch_, of_python_, of_numpy_, calls_;
};

// The size of the result, which is empty if the image does not fit or has no size.
Size draw_image(const Program& program, Size source, Generators& generators, std::string& params) {
  params.clear();
  try {
    return source.area() > 0 ? draw(program.operations, source, generators, params) : Size{};
  } catch (const Unfit&) {
    return {};
  }
}

py::tuple draw_batch(const std::vector<std::shared_ptr<Program>>& programs,
                     const Array<int32_t>& parts, const Array<int32_t>& sizes,
                     const py::tuple& states, py::object calls) {
  LibraryGenerators generators(states, std::move(calls));
  py::list each(parts.size());
  Array<int32_t> results({parts.size(), py::ssize_t{2}});
  std::string params;
  for (py::ssize_t i = 0; i < parts.size(); ++i) {
    const Program& program = *programs.at(programs.size() > 1 ? parts.at(i) : 0);
    const Size result = draw_image(program, {sizes.at(i, 1), sizes.at(i, 0)}, generators, params);
    results.mutable_at(i, 0) = result.height;
    results.mutable_at(i, 1) = result.width;
    each[i] = py::bytes(params);
  }
  return py::make_tuple(each, generators.states(), results);
}

py::tuple draw_one(const Program& program, std::array<int, 2> size, const py::tuple& states,
                   py::object calls) {
  LibraryGenerators generators(states, std::move(calls));
  std::string params;
  const Size result = draw_image(program, {size[1], size[0]}, generators, params);
  py::object pair = py::none();
  if (result.area()) pair = py::make_tuple(result.height, result.width);
  return py::make_tuple(py::bytes(params), generators.states(), pair);
}

}  // namespace

void bind_draws(py::module_& module) {
  module.def("draw_batch", &draw_batch);
  module.def("draw_one", &draw_one);
}

}  // namespace fastload

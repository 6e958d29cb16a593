"""From lines of text to keys, and back."""

import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet.convolution import Convolution
from opvet.errors import UsageError
from opvet.tuning import convolutions, driver, layouts
from opvet.tuning.lists import Listing
from opvet.tuning.problem import (
    CHANNELS_FIRST,
    CHANNELS_LAST,
    Problem,
    parse_find_key,
    parse_perf_key,
)

DRIVER = "MIOpenDriver conv -n 2 -c 4 -H 9 -W 8 -k 6"
TEST = "--input 2 4 9 8 --weights 6 4 3 3 --pads_strides_dilations"
PLAIN = "4-9-8-3x3-6-7-6-2-0x0-1x1-1x1-0-NCHW-FP32-F"
LOGGED = "MIOpen(HIP): Command [LogCmdConvolution] ./bin/"


def keys(text, lenient=False):
    problems = Listing("list", text.splitlines()).problems
    for problem in problems:
        problem.layouts = layouts.settle(problem, lenient)
    return [problem.keys()[0] for problem in problems]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"{DRIVER} -F 1", PLAIN),
        (f"{DRIVER} -F 2", "6-7-6-3x3-4-9-8-2-0x0-1x1-1x1-0-NCHW-FP32-B"),
        (f"{DRIVER} -F 4 -g 2", "6-7-6-3x3-4-9-8-2-0x0-1x1-1x1-0-NCHW-FP32-W_g2"),
        (f"{DRIVER} -n 9 -n 2 -F 1 -b 1 --in_d 0 --conv_stride_d 0", PLAIN),
        ("MIOpenDriver convfp16 -F 1", "3-32-32-3x3-32-30-30-100-0x0-1x1-1x1-0-NCHW-FP16-F"),
        (f"{DRIVER} -F 1 -z valid -p 3", PLAIN),
        (f"{DRIVER} -F 1 -z same -u 2 -v 2", "4-9-8-3x3-6-5-3-2-1x0-2x2-1x1-0-NCHW-FP32-F"),
        (f"{DRIVER} -F 1 -z same -l 2", "4-9-8-3x3-6-5-6-2-0x0-1x1-2x1-0-NCHW-FP32-F"),
        (f"{DRIVER} -F 1 -m trans -u 2 -Y 1", "4-9-8-3x3-6-20-10-2-0x0-2x1-1x1-0-NCHW-FP32-B"),
        (f"{DRIVER} -F 2 -m trans", "6-11-10-3x3-4-9-8-2-0x0-1x1-1x1-0-NCHW-FP32-F"),
        (f"{DRIVER} -F 4 -m trans", "4-9-8-3x3-6-11-10-2-0x0-1x1-1x1-0-NCHW-FP32-W"),
        (f"{DRIVER} -F 2 -O nhwc", "6-7-6-3x3-4-9-8-2-0x0-1x1-1x1-0-NHWC-NCHW-NCHW-FP32-B"),
        (f"{DRIVER} -F 2 -U fp8 -T bf8", "6-7-6-3x3-4-9-8-2-0x0-1x1-1x1-0-NCHW-FP32-B_ciBF8_coFP8"),
        (f"{DRIVER} -F 1 -M 0", f"{PLAIN}_cxTF32"),
        (f"{DRIVER} -F 1 -M 1", PLAIN),
        (
            f"{DRIVER} -F 1 -_ 3 -! 7 -@ 1 -# 2 '-$' 1",
            "4-7-9-8-1x3x3-6-5-7-6-2-1x0x0-2x1x1-1x1x1-0-NCDHW-FP32-F",
        ),
        (f"A=1 /opt/rocm/bin/{DRIVER} -F 1 2>&1 | tee log", PLAIN),
        (f"{DRIVER} \\\n  -F 1  # {DRIVER} -F 2", PLAIN),
        (f"# {LOGGED}{DRIVER} -t 1\n\n\tconv -n 2 -c 4 -H 9 -W 8 -k 6 -F 1 ", PLAIN),
        (f"gfx906_60/{PLAIN}  # {DRIVER}", PLAIN),
        (f"job #3: {DRIVER} '-&' 3 -F 1", PLAIN),
        (f"\x1b[01;31m\x1b[K{DRIVER}\x1b[m\x1b[K -F 1", PLAIN),
        (f"MIOpen(HIP): Looking for\xa0key {PLAIN} in file x", PLAIN),
        (f"{PLAIN}=GemmFwdRest:1,0,miopenConvolutionFwdAlgoGEMM", PLAIN),
    ],
)
def test_a_line_gives_its_key(line, expected):
    assert keys(line) == [expected]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (f"./bin/test_conv2d --verbose {TEST} 0 0 1 1 1 1", PLAIN),
        (f"--half {TEST} 1 2 3 4 1 2", "4-9-8-3x3-6-3-2-2-1x2-3x4-1x2-0-NCHW-FP16-F"),
        (f"{TEST} 0 0 1 1 1 1 --int8", PLAIN.replace("FP32", "INT8INT8INT32")),
        (f"{TEST} 0 0 1 1 1 1 --int8 --output_type float", PLAIN.replace("FP32", "INT8INT8FP32")),
        (f"{TEST} 0 0 2 2 1 1 --pmode same", "4-9-8-3x3-6-5-4-2-1x0-2x2-1x1-0-NCHW-FP32-F"),
        (
            "--batch_size 2 --input_channels 4 --output_channels 6 --spatial_dim_elements 9 8"
            " --filter_dims 3 3 --pads_strides_dilations 0 0 1 1 1 1 --group-count 2",
            f"{PLAIN}_g2",
        ),
        (
            "--input 2 4 9 8 --weights 4 3 3 3 --pads_strides_dilations 0 0 2 2 1 1"
            " --cmode trans --group-count 2",
            "4-9-8-3x3-6-17-15-2-1x1-2x2-1x1-0-NCHW-FP32-B_g2",
        ),
    ],
)
def test_test_flags_give_their_key(flags, expected):
    assert len(keys(flags)) == 3
    assert keys(f"{flags} --disable-backward-data --disable-backward-weights") == [expected]


@pytest.mark.parametrize(("mask", "letters"), [(0, "FBW"), (3, "FB"), (5, "FW"), (6, "BW")])
def test_the_pass_flag_is_a_mask(mask, letters):
    assert "".join(key[-1] for key in keys(f"{DRIVER} -F {mask}")) == letters


def test_two_commands_on_a_line_both_count():
    assert len(keys(f"{DRIVER} -F 1 && {DRIVER} -F 2")) == 2


@pytest.mark.parametrize(
    ("flags", "early", "late"),
    [
        ("-I NHWC -f NHWC -O NHWC", "NHWC-NHWC-NHWC", "NHWC-NHWC-NHWC"),
        ("-I NHWC -O NHWC", "NHWC-NCHW-NHWC", "NHWC-NCHW-NHWC"),
        ("-I NHWC -O NHWC -y 1 -x 1", "NHWC-NHWC-NHWC", "NHWC-NHWC-NHWC"),
        ("-I NHWC -f NHWC -O NHWC -c 1 -k 1 -W 1 -x 1", "NCHW", "NCHW"),
        ("-f NHWC -y 1 -x 1", "NCHW-NHWC-NCHW", "NCHW"),
        ("-_ 3 -I NDHWC -O NDHWC -@ 1 -y 1 -x 1", "NDHWC-NCDHW-NDHWC", "NDHWC-NDHWC-NDHWC"),
    ],
)
def test_layouts_follow_from_strides(flags, early, late):
    for lenient, expected in ((False, early), (True, late)):
        assert keys(f"{DRIVER} -F 1 {flags}", lenient)[0].endswith(f"-0-{expected}-FP32-F")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("layer two", 'cannot read "layer two"'),
        ("MIOpenDriver convfp61 -n 1", 'did you mean "convfp16"'),
        ("MIOpenDriver -n 1", 'unknown operation "-n"'),
        (f"{DRIVER} --batch_size 1", 'did you mean "--batchsize"'),
        (f"{DRIVER} -n", "-n has no value"),
        (f"{DRIVER} -n -c 4", "-n has no value"),
        (f"{DRIVER} -n $N", '--batchsize needs a whole number, not "$N"'),
        (f"{DRIVER} -n 0", "at least 1"),
        (f"{DRIVER} -u 0", "at least 1"),
        (f"{DRIVER} -p -1", "negative"),
        (f"{DRIVER} -g 4", "do not divide into 4 groups"),
        (f"{DRIVER} -F 8", "--forw"),
        (f"{DRIVER} -_ 4", "2 or 3"),
        (f"{DRIVER} -m deconv", "conv or trans"),
        (f"{DRIVER} -z full", "pad mode"),
        (f"{DRIVER} -m trans -Y 1", "less than the stride"),
        (f"{DRIVER} -I NDHWC", "not a layout of a 2-D"),
        (f"{DRIVER} -Z 1 -L 4", "vector layouts"),
        (f"{DRIVER} -U half", "cast type"),
        (f"{DRIVER} -d 'open", "quotation"),
        (f"{LOGGED}{DRIVER}", "cut short"),
        (f"{LOGGED}MIOpenDr", "cut short"),
        ("MIOpen(HIP): Info2 [FindRecord] Looking for key 4-9-8-3x3", "cut short"),
        ("--input 2 4 9 8", "--weights is missing"),
        ("--input 2 4 9 --weights 6 4 3 3", "--input needs 4 or 5 whole numbers"),
        (f"{TEST} 0 0 1 1", "needs 6 whole numbers"),
        (f"{TEST} 0 0 1 1 1 1 --group-count 2", "do not suit"),
        (f"{TEST} 0 0 1 1 1 1 --halve", 'did you mean "--half"'),
        (f"{TEST} 0 0 1 1 1 1 --half --int8", "more than one precision"),
        (PLAIN.replace("0x0", "0x0x0"), "the same 2 or 3 axes"),
        (PLAIN[:-2], "cannot read"),
    ],
)
def test_an_unreadable_line_is_an_error_with_its_number(line, cause):
    with pytest.raises(UsageError) as caught:
        keys(f"{DRIVER}\n\n{line}\n{DRIVER}")
    assert caught.value.message.startswith("list:3: ")
    assert cause in caught.value.message


def test_other_lines_of_a_log_are_counted_and_repeats_dropped():
    command = f"{LOGGED}{DRIVER} -F 1 -t 1"
    lines = ["----", "python test_net.py --input data --weights a.pt", command, "loss 0.3"]
    lines += [f"#7 0.3 {command}", f"{LOGGED}MIOpenDriver bnorm -n 2"]
    listing = Listing("log", lines)
    assert [(p.keys()[0], p.source) for p in listing.problems] == [(PLAIN, "log:3")]
    assert list(listing.notes()) == [
        "log: other log lines passed over: 3",
        "log: commands for other operations passed over: 1 bnorm",
    ]


def test_a_logged_transposed_layer_is_uncertain_until_its_key_is_logged():
    command = f"{LOGGED}{DRIVER} -k 3 -g 2 -u 2 -v 2 -m trans -F 1 -t 1"
    [guess] = Listing("log", [command]).problems
    assert guess.keys()[0] == "4-9-8-3x3-6-19-17-2-0x0-2x2-1x1-0-NCHW-FP32-B_g2"
    assert "output padding" in guess.doubt
    exact = "4-9-8-3x3-6-20-18-2-0x0-2x2-1x1-0-NCHW-FP32-B_g2"
    lookups = [
        f"MIOpen(HIP): Info2 [FindRecord] Looking for key {key} in file x"
        for key in (exact, guess.keys()[1], "64-8-8-2-NCHW-FP32-Trn", PLAIN)
    ]
    assert keys("\n".join([command, *lookups])) == [exact, PLAIN]
    assert keys("\n".join([command, lookups[-1]])) == [guess.keys()[0], PLAIN]


def test_a_backward_perf_key_leaves_the_input_size_in_doubt():
    key = "2x64x28x28x1x3x3x1x32x8x1x1x0x2x2x0x1x1x0x0x1xNCHWxFP16xB"
    problem = parse_perf_key(key)
    assert problem.keys() == ("64-28-28-3x3-32-56-56-8-1x1-2x2-1x1-0-NCHW-FP16-B", key)
    assert "input size" in problem.doubt


@pytest.mark.parametrize(
    "key",
    [
        f"{PLAIN}_g2_ciFP8_cwBF8_cxTF32_si_576-72-8-1_so_504-42-6-1",
        PLAIN.replace("FP32", "INT8"),
        PLAIN.replace("-0-NCHW", "-1-NCHW"),
        PLAIN.replace("7-6", "9-8"),
    ],
)
def test_keys_that_the_driver_cannot_pose_survive_and_get_no_command(key):
    assert parse_find_key(key).keys()[0] == key
    assert driver.arguments(parse_find_key(key)) is None


@given(st.data(), st.sampled_from([2, 3]), st.booleans(), st.sampled_from("FBW"), st.booleans())
def test_any_problem_survives_as_a_key_and_as_a_command(data, rank, transposed, direction, lenient):
    size, kernel, padding, stride, dilation = (
        data.draw(st.tuples(*[st.integers(low, 4)] * rank)) for low in (1, 1, 0, 1, 1)
    )
    extra = tuple(data.draw(st.integers(0, step - 1)) for step in stride) if transposed else ()
    batch, inputs, outputs, groups = data.draw(st.tuples(*[st.integers(1, 3)] * 4))
    layer = Convolution(
        batch,
        inputs * groups,
        outputs * groups,
        size,
        kernel,
        padding,
        stride,
        dilation,
        groups,
        extra,
    )
    orders = st.sampled_from([CHANNELS_FIRST[rank][0], CHANNELS_LAST[rank][0]])
    types = data.draw(st.sampled_from(list(driver.OPERATIONS.values())))
    problem = Problem(
        layer, direction, types, data.draw(st.tuples(orders, orders, orders)), layer.output_size
    )
    command = " ".join(driver.arguments(problem))
    problem.layouts = layouts.settle(problem, lenient)
    assert parse_find_key(problem.keys()[0]).keys() == problem.keys()
    assert keys(command, lenient) == [problem.keys()[0]]


def test_convolutions_are_distinct_layers(site):
    site.write("a.txt.bz2", f"\ufeff{DRIVER}\r\n{DRIVER.replace('conv', 'convfp16')}\r\n")
    layer = Convolution(2, 4, 6, (9, 8), (3, 3), (0, 0), (1, 1), (1, 1))
    assert convolutions(["a.txt.bz2", PLAIN, f"{TEST} 0 0 1 1 1 1"]) == [layer]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "cannot read"), ("# none\n", "no convolution"), (DRIVER.encode("utf-16"), "not UTF-8")],
)
def test_a_file_without_problems_is_an_error(site, content, cause):
    if content:
        site.write("a.txt", content)
    with pytest.raises(UsageError, match=cause):
        convolutions(["resnet50", "a.txt"])


@pytest.mark.parametrize("tag", [LOGGED, LOGGED.replace("(HIP)", "")])
def test_a_logged_command_is_whole_once_it_names_its_pass(tag):
    assert keys(f"epoch 1\n{tag}{DRIVER} -F 1\n") == [PLAIN]


@pytest.mark.parametrize("slip", ["cnov", "con", "covnfp16", "onvbfp16", "Conv"])
def test_a_misspelled_convolution_is_not_passed_over(slip):
    with pytest.raises(UsageError, match=f'list:2: unknown operation "{slip}"'):
        keys(f"{DRIVER}\n{DRIVER.replace('conv', slip)}")


def test_other_operations_are_not_taken_for_slips():
    others = ["bnormfp16", "pool", "activ", "ctc", "cat", "rnn", "CBAInfer", "groupnorm", "var"]
    assert keys("\n".join(f"MIOpenDriver {name} -n 1" for name in others)) == []


def test_a_progress_bar_does_not_shift_line_numbers(site):
    site.write("run.log", f"\r1%\r2%\r{LOGGED}{DRIVER} -F 1 -t 1\r\n\r3%\r{LOGGED}{DRIVER} -n\n")
    with pytest.raises(UsageError, match=r"run\.log:2: -n has no value"):
        convolutions(["run.log"])


def test_a_gzipped_log_is_read_and_a_damaged_one_is_refused(site):
    packed = gzip.compress(f"{LOGGED}{DRIVER} -F 1 -t 1\n".encode())
    site.write("run.log.gz", packed)
    assert convolutions(["run.log.gz"]) == convolutions([DRIVER])
    for damaged in (packed[:-12], packed[:10] + b"\xff" * 30):
        site.write("run.log.gz", damaged)
        with pytest.raises(UsageError, match="cannot read"):
            convolutions(["run.log.gz"])


@pytest.mark.parametrize(
    ("argument", "hint"),
    [("net.py", "net.py:NAME@"), ("net.py@1x3x8x8", "net.py:NAME@"), ("run.log", "LOGGING_CMD")],
)
def test_a_file_that_is_no_list_gets_a_hint_that_suits_it(site, argument, hint):
    site.write("net.py", "import torch\n")
    site.write("run.log", "epoch 1\n")
    with pytest.raises(UsageError, match=hint):
        convolutions([argument])

import pytest

from bayesmill import InputError, TooLarge
from bayesmill.inputs.specs import BaseSpec, JsonFields, SpecFile, SpecOrigin, parse_spec, read_spec


class PartSpec(BaseSpec):
    options: tuple[str, ...] = ()
    count: int = 1
    extra: JsonFields | None = None
    file: SpecFile | None = None


class RootSpec(BaseSpec):
    parts: list[PartSpec]


def test_labels_stay_text_and_blank_values_take_their_default():
    part = parse_spec("options: [Yes, No, 01, 1.50, None, null, 2026-01-01]\ncount:", PartSpec, SpecOrigin())
    assert (part.options, part.count) == (("Yes", "No", "01", "1.50", "None", "null", "2026-01-01"), 1)


def test_free_form_fields_get_json_types_unless_quoted():
    part = parse_spec("extra: {a: true, b: '1', c: [1.5, null], d: High}", PartSpec, SpecOrigin())
    assert part.extra == {"a": True, "b": "1", "c": [1.5, None], "d": "High"}


def test_a_windows_file_resolves_paths_relative_to_its_directory(tmp_path):
    (tmp_path / "s.yaml").write_bytes("\ufeffcount: 2\r\nfile: data\\a.csv\r\n".encode())
    assert read_spec(tmp_path / "s.yaml", PartSpec) == PartSpec(count=2, file=str(tmp_path / "data/a.csv"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("parts:\n- count: 1\n- option: [a]", r"line 3 \(parts\[2\].option\): Unknown key 'option'. Did you mean 'opt"),
        ("parts:\n- count: many", r"line 2 \(parts\[1\].count\).*not 'many'"),
        ("parts: []\nparts: []", "line 2: the key 'parts' appears twice"),
        ("parts:\n\t- count: 1", "line 2: not valid YAML"),
        ("parts:\n- count: 64.000", r"line 2 \(parts\[1\].count\): Write 64.000 with no separator, as 64000"),
        ("parts: [{count: 64,000}]", "Write numbers with no comma"),
        ("parts: [first]", r"\(parts\[1\]\): Write a mapping here. Its keys can be: options, count"),
        ("{}", "The key 'parts' is missing"),
        ("# nothing", "is empty"),
    ],
)
def test_a_validation_error_names_its_line_and_key(text, message):
    with pytest.raises(InputError, match=message):
        parse_spec(text, RootSpec, SpecOrigin("s.yaml"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("[Under $2,500, More]", r"the comma after 'Under \$2'"),
        ("[$25,000]", r"the comma after '\$25'"),
        ("[Other (radio, print), None]", r"the comma after 'Other \(radio'"),
        ("[“Yes, often”, “No”]", "the comma after '“Yes'"),
        ("\r\n - Süß 😀\r\n - Do you back the #MeToo movement?", "YAML takes '#MeToo' for a comment"),
    ],
)
def test_text_that_yaml_would_truncate_is_rejected(options, message):
    with pytest.raises(InputError, match=rf"line \d: {message}"):
        parse_spec(f"options: {options}", PartSpec, SpecOrigin())


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("[50,100,200]", ("50", "100", "200")),
        ("[001,002]", ("001", "002")),
        ("[0-99,100-199]", ("0-99", "100-199")),
        ("[1,2, 300]", ("1", "2", "300")),
        ("['$2,500', 'a (b, c)', d (e), f]", ("$2,500", "a (b, c)", "d (e)", "f")),
        ("\n- a b # note\n- a #note\n- 'c #1'\n- C# or F#\n- $2,500", ("a b", "a", "c #1", "C# or F#", "$2,500")),
    ],
)
def test_compact_lists_and_comments_are_read_as_yaml_reads_them(options, expected):
    assert parse_spec(f"options: {options}", PartSpec, SpecOrigin()).options == expected


@pytest.mark.parametrize(
    "text",
    [
        "[" * 900,
        "a: &a [*a]",
        "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12)),
        "#" * 2**21,
    ],
    ids=["deep", "circular", "aliases", "long"],
)
def test_a_spec_over_the_limits_is_rejected(text):
    with pytest.raises(TooLarge):
        parse_spec(text, RootSpec, SpecOrigin())


@pytest.mark.parametrize("address", ["../secret.csv", "link.csv", "~/a.csv", "s3://b/store2/a", "s3://b/store/../a"])
def test_a_spec_from_a_form_cannot_reference_a_file_outside_its_allowed_roots(tmp_path, address):
    (allowed_root := tmp_path / "include").mkdir()
    (allowed_root / "link.csv").symlink_to(tmp_path / "secret.csv")
    origin = SpecOrigin("the form", allowed_root, (str(allowed_root), "s3://b/store"))
    assert parse_spec("file: s3://b/store/a.csv", PartSpec, origin).file == "s3://b/store/a.csv"
    with pytest.raises(InputError, match="only files in include/"):
        parse_spec(f"file: {address}", PartSpec, origin)

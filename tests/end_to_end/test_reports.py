import json

import irbridge


def test_the_json_report_is_versioned_and_whole(source, tmp_path):
    report = irbridge.convert(source, tmp_path / "m.tosa", verify=True, io_layout="nhwc", report=tmp_path / "r.json")
    stored = json.loads((tmp_path / "r.json").read_text())
    assert stored == report.to_dict()
    assert (stored["report_version"], stored["verification"]["ok"]) == (1, True)
    assert (stored["source"]["operators"]["Conv"], stored["result"]["operators"]["CONV2D"]) == (3, 4)
    assert stored["result"]["size"] == (tmp_path / "m.tosa").stat().st_size
    assert stored["notes"] == [{"kind": "transposed", "subject": "input 'image'", "detail": "is now NHWC"}]

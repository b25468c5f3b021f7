"""The default of `test_paths`: where each language keeps its tests, as `.gitignore` patterns."""

TEST_PATHS = [
    *("test/", "tests/", "Tests/", "spec/", "e2e/", "__tests__/", "*.Tests/", "androidTest/"),
    *("testdata/", "test_data/", "fixtures/", "__fixtures__/", "__mocks__/"),
    *("__snapshots__/", "*.snap", "*.golden"),
    *("*_test.*", "*_tests.*", "*_unittest.*", "*.test.*"),
    *("test_*.py", "tests.py", "conftest.py"),
    *("*.spec.[jt]s", "*.spec.[jt]sx", "*.spec.[cm][jt]s", "*.test-d.ts", "*.cy.[jt]s"),
    *("test.[jt]s", "test.[cm][jt]s"),
    *("tests.rs", "*_spec.rb", "*Test.java", "*Test.kt", "*Tests.cs", "*.bats"),
]

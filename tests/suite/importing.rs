//! `autodidact import`, on logs as spreadsheets and historians write them.

use crate::shell::Shell;

const IMPORT: &str = "autodidact import log.csv --observations level,flow --actions valve --rewards profit --terminated trip \
                      --episode day --action-bounds 0,100 --out set";
const CLEAN: &str =
    "day,level,flow,valve,profit,trip\nMon,1.5,2,10,-0.25,0\nMon,2.5,2,20,1,1\nTue,3,2,30,1,0\nTue,4,2,40,1,0\n";

fn shell_with(log: impl AsRef<[u8]>) -> Shell {
    let shell = Shell::new();
    std::fs::write(shell.path("log.csv"), log).unwrap();
    shell
}

#[test]
fn a_log_as_people_save_it_gives_the_dataset_of_a_clean_one() {
    let imported = |log: &str| {
        let shell = shell_with(log);
        assert_eq!(shell.output(IMPORT).trim(), "Wrote 3 steps of 2 episodes to set", "{log}");
        shell.read("set/episodes-000000.safetensors")
    };
    let clean = imported(CLEAN);
    for log in [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r").replace(',', "\t"),
        format!("sep=;\nBoiler 3;;\n\n{};;;\n", CLEAN.replace(',', "; ").replace('.', ",").to_uppercase()),
        CLEAN
            .replace(",0\n", ",False\n")
            .replace(",1\n", ",TRUE\n")
            .replace("Tue,3", "day,level,flow,valve,profit,trip\n\nTue,3"),
        String::from_iter(CLEAN.lines().map(|line| format!("\"a, note\",{line}\n"))),
    ] {
        assert!(imported(&log) == clean, "{log}");
    }
}

#[test]
fn a_bad_log_is_refused_by_its_line_and_column_and_leaves_nothing() {
    for (old, new, message) in [
        ("2.5", "NaN", "log.csv, line 3: `level` is `NaN`, which is not a plain number"),
        ("2.5", "", "line 3: `level` is empty"),
        ("2.5", "2,5", "line 3: it has 7 cells under a header of 6"),
        ("2.5", "\"2,500\"", "line 3: `level` is `2,500`, whose comma may mark decimals or thousands"),
        ("30", "130", "line 4: `valve` is 130, and the action must be from 0 to 100"),
        ("Tue,4", "Mon,4", "line 5: `day` goes back to an earlier episode"),
        ("profit", "profits", "it has no column `profit`; did you mean `profits`?"),
        ("trip", "trip,level", "several columns called `level`"),
    ] {
        for newline in ["\n", "\r\n"] {
            let shell = shell_with(CLEAN.replace(old, new).replace('\n', newline));
            let error = shell.error(IMPORT, 2);
            assert!(error.contains(message) && !shell.path("set").exists(), "{error}");
        }
    }
    assert!(shell_with([b"\xb0C,", CLEAN.as_bytes()].concat()).error(IMPORT, 2).contains("save it as UTF-8"));
}

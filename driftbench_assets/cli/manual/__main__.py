from driftbench_assets.cli.manual.files import generated_files

if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text, "utf-8")

"""Run the example in deploy/nginx, with only its ports changed."""

from scripts.launch import free_port, launch
from tests.helpers import ROOT, program

MAIN = """
daemon off; pid {folder}/nginx.pid; error_log stderr;
events {{}}
http {{
  access_log off;
  client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
  uwsgi_temp_path {folder}; scgi_temp_path {folder};
  {example}
}}
"""


def behind_nginx(server, folder):
    port, config = free_port(), folder / "nginx.conf"
    example = (ROOT / "deploy" / "nginx" / "medpredict.conf").read_text()
    example = example.replace(":8000;", f":{server.port};").replace(":8080;", f":{port};")
    config.write_text(MAIN.format(folder=folder, example=example))
    return launch([program("nginx"), "-e", "stderr", "-c", config], port=port, ready="/risk/ready")
